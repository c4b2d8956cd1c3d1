package e2e_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

var runtimesRootFS = sync.OnceValues(func() ([]byte, error) {
	script := exec.Command(filepath.Join(rig.Repository(), "hack", "runtimes-rootfs.sh"))
	script.Stderr = os.Stderr
	return script.Output()
})

func runtimesImage(t *testing.T) string {
	path, err := runtimesRootFS()
	require.NoError(t, err)
	return "dir:" + strings.TrimSpace(string(path))
}

// randomServer is a container that answers with a line NAME=VALUE for each of its generators, which it has used once
// before it listens. Its command gets the port as a last argument, and env is the inside of a YAML flow sequence.
type randomServer struct{ name, command, env string }

const (
	firstRandomPort = 8000
	ownOpenSSL      = `{name: OPENSSL_CONF, value: /app/own.cnf}`
	quickJava       = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC "
)

// randomTemplate is the template "dice", with testdata/random and these programs at /app.
func randomTemplate(t *testing.T, r *rig.Rig, servers []randomServer, programs ...string) string {
	sources, err := filepath.Glob("testdata/random/*.*")
	require.NoError(t, err)
	var files []ociimage.File
	for _, path := range append(sources, programs...) {
		files = append(files, ociimage.Program(t, filepath.Base(path), path))
	}
	store := registry.Start(t, registry.Options{Options: r.TLS("registry.test")})
	app := store.Push(t, "app:1", ociimage.FromLayers(t, v1.Config{}, ociimage.Tar(t, files...)))
	template := fmt.Sprintf("kind: SandboxTemplate\nmetadata: {name: dice}\nspec:\n"+
		"  artifacts: [{mountPath: /app, oci: {reference: %q}}]\n  containers:\n", app)
	for i, server := range servers {
		template += fmt.Sprintf("    - {name: %s, image: %q, command: [sh, -c, %q], env: [%s], readyz: {tcpSocket: {port: %d}, timeoutSeconds: 120}}\n",
			server.name, runtimesImage(t), fmt.Sprint("exec ", server.command, " ", firstRandomPort+i), server.env, firstRandomPort+i)
	}
	return template
}

// helloSecrets returns the client random and the key shares of a TLS record with a ClientHello, as in RFC 8446.
func helloSecrets(t *testing.T, record string) (random, keyShares string) {
	const headers, keyShareExtension = 5 + 4 + 2, 51
	rest, err := hex.DecodeString(record)
	require.NoError(t, err)
	take := func(size int) (taken []byte) {
		require.GreaterOrEqual(t, len(rest), size, "the ClientHello %s has no key share", record)
		taken, rest = rest[:size], rest[size:]
		return taken
	}
	number := func() int { return int(binary.BigEndian.Uint16(take(2))) }
	random = hex.EncodeToString(take(headers + 32)[headers:])
	take(int(take(1)[0])) // the session's ID
	take(number())        // cipher suites
	take(int(take(1)[0])) // compression methods
	number()              // the length of the extensions
	for {
		if kind, body := number(), take(number()); kind == keyShareExtension {
			return random, hex.EncodeToString(body)
		}
	}
}

func TestClonesAndForksShareNoRandomNumbers(t *testing.T) {
	t.Parallel()
	goServer := filepath.Join(t.TempDir(), "server")
	require.NoError(t, rig.BuildProgram("test/e2e/testdata/random/go", goServer))
	const node, python, java = "node /app/server.mjs", "python3 /app/server.py", quickJava + "/app/Server.java"
	// As under musl, which preloads nothing, with an OpenSSL that was built without engines.
	const providerAlone = `sh -c 'rm -f /etc/ld.so.preload; grep -v ^engines $OPENSSL_CONF >/tmp/a.cnf; OPENSSL_CONF=/tmp/a.cnf exec %s $0'`
	for name, servers := range map[string][]randomServer{
		"by default": {
			{"node", node, ""},
			{"new-node", "/opt/new/bin/" + node, ""},
			{"python", python, ""},
			{"old-python", "/opt/old/bin/" + python, ""},
			{"java", java, `{name: JAVA_TOOL_OPTIONS, value: -Xmx256m}`},
			{"go", "/app/server", ""},
			{"fips-go", "/app/server", `{name: GODEBUG, value: fips140=on}`},
		},
		"with other settings or none": {
			{"own-python", fmt.Sprintf(providerAlone, python), ownOpenSSL},
			{"own-node", node, ownOpenSSL + `, {name: NODE_OPTIONS, value: --openssl-legacy-provider}`},
			{"configured-node", "/opt/machine/bin/" + node, `{name: NODE_OPTIONS, value: --openssl-config=/dev/null}`},
			{"plain-node", fmt.Sprintf(providerAlone, "/opt/machine/bin/"+node), ""},
			{"plain-new-node", fmt.Sprintf(providerAlone, "/opt/new/bin/"+node), ""},
			{"bare-python", "env -i " + python, ""},
			{"bare-node", "env -i NODE_OPTIONS=--no-warnings /opt/machine/bin/" + node, ""},
			{"bare-java", "env -i " + java, ""},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := parallel(t)
			d := r.Serve()
			r.Apply(randomTemplate(t, r, servers, goServer))
			drawnBy := map[string]string{}
			draw := func(actor string) {
				urls := fmt.Sprintf("localhost:[%d-%d]", firstRandomPort, firstRandomPort+len(servers)-1)
				answers := strings.Split(r.Must("exec", actor, "--", "curl", "-sSf", "-w", "---", urls), "---")
				require.Len(t, answers, len(servers)+1)
				for i, server := range servers {
					values := map[string]string{}
					for line := range strings.Lines(answers[i]) {
						generator, value, _ := strings.Cut(strings.TrimSpace(line), "=")
						values[generator] = value
					}
					values["TLS client random"], values["TLS key share"] = helloSecrets(t, values["hello"])
					delete(values, "hello")
					for generator, value := range values {
						key := server.name + " " + generator + " " + value
						if earlier, repeated := drawnBy[key]; repeated {
							t.Errorf("%s: %s is the same in %s and %s", server.name, generator, earlier, actor)
						}
						drawnBy[key] = actor
					}
				}
			}

			r.Await("sandboxtemplate/dice", "Ready")
			awaitSpares(r, d, 1)
			for _, clone := range []string{"first", "second"} {
				r.Must("create", clone, "--from", "sandboxtemplate/dice")
				draw(clone)
			}
			assert.Equal(t, "Spare", headStart(r, "first"))
			r.Must("fork", "first", "child")
			r.Must("fork", "first", "sibling")
			for _, actor := range []string{"first", "child", "sibling"} {
				draw(actor)
			}
		})
	}
}

func TestTheGeneratorsLeaveProgramsAndTheirSettingsWorking(t *testing.T) {
	r := parallel(t)
	musl := filepath.Join(t.TempDir(), "musl")
	output, err := exec.Command("musl-gcc", "-o", musl, "testdata/random/musl.c").CombinedOutput()
	require.NoError(t, err, "run `make test`, which installs musl-tools\n%s", output)
	r.Serve()
	const python = "python3 /app/server.py"
	own := ownOpenSSL + `, {name: NODE_OPTIONS, value: --title=mine}, {name: JAVA_TOOL_OPTIONS, value: -Downer=me}`
	other := `{name: OPENSSL_CONF, value: /absent.cnf}, {name: PATH, value: "/usr/bin:/opt/old/bin:/opt/new/bin"}`
	r.Apply(randomTemplate(t, r, []randomServer{{"plain", python, ""}, {"own", python, own}, {"other", python, other}}, musl) + "  spares: 0")
	r.Must("create", "a1", "--from", "sandboxtemplate/dice")

	const (
		everyNode = `for node in node /opt/{machine,new}/bin/node; do `
		legacy    = `openssl dgst -md4 </dev/null`
		md4       = "MD4(stdin)= 31d6cfe0d16ae931b73c59d7e0c089c0"
		// The image's configuration is what makes a self-signed certificate an authority.
		authority = `req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=a 2>/dev/null | openssl x509 -noout -text | grep -o CA:TRUE`
		// OpenSSL 1.1's own generator stirs in the time, so its clones differ even while they can guess each other's bytes.
		oldEngine = `/opt/old/bin/python3 -c 'import ctypes, ssl; ssl.RAND_bytes(1); ssl.create_default_context()
c = ctypes.CDLL("libcrypto.so.1.1"); print(c.RAND_get_rand_method() != c.RAND_OpenSSL())'`
	)
	for _, c := range []struct{ name, container, script, want string }{
		{"the image's configuration", "plain", "openssl " + authority + "; env -i openssl " + authority, "CA:TRUE\nCA:TRUE"},
		{"OpenSSL 1.1", "plain", "/opt/old/bin/openssl " + authority, "CA:TRUE"},
		{"OpenSSL 1.1 leaves its own generator", "plain", oldEngine, "True"},
		{"no provider that was not asked for", "plain", legacy + " 2>/dev/null >&2 || echo refused", "refused"},
		{"the provider's description", "plain", "openssl list -providers | grep -o 'name: Sluice'", "name: Sluice"},
		{"the file that dpkg watches", "plain", "grep -c Sluice /etc/ssl/openssl.cnf || true", "0"},
		{
			"a program that cannot load the library", "plain",
			`sed s/random.so/absent.so/ $OPENSSL_CONF >/tmp/absent.cnf; export OPENSSL_CONF=/tmp/absent.cnf
			for openssl in openssl /opt/{old,new}/bin/openssl; do $openssl rand 5 | wc -c; done`, "5\n5\n5",
		},
		{"musl", "plain", "/app/musl", "different"},
		{"another program's environment", "plain", "env -i env", ""},
		{"Node's functions", "plain", everyNode + "$node /app/contract.cjs; done | uniq", "kept undefined 0"},
		{"Node with limited permissions", "plain", "/opt/new/bin/node --permission -p 1", "1"},
		{"Java's class archive", "plain", quickJava + "-XX:ArchiveClassesAtExit=/tmp/a.jsa -version >&2; ls /tmp/a.jsa", "/tmp/a.jsa"},
		{"the user's providers", "own", legacy, md4},
		{"the user's providers in Node", "own", `node -p 'crypto.createHash("md4").digest("hex")'`, md4[len(md4)-32:]},
		{
			// Python's ssl sets a version of its own. 130 is SSL_CTRL_GET_MIN_PROTO_VERSION.
			"the user's MinProtocol", "own",
			`python3 -c 'from ctypes import *; s = CDLL("libssl.so.3"); s.TLS_method.restype = s.SSL_CTX_new.restype = c_void_p
print(hex(s.SSL_CTX_ctrl(c_void_p(s.SSL_CTX_new(c_void_p(s.TLS_method()))), 130, 0, None)))'`, "0x304",
		},
		{"a missing configuration", "other", everyNode + "$node -p 'crypto.randomBytes(5).length'; done 2>&1 | uniq; " + oldEngine, "5\nTrue"},
		{
			"a default configuration under a prefix", "other",
			"env -i " + oldEngine + "; env -i /opt/old/bin/openssl " + authority + "; env -i /opt/new/bin/openssl list -providers | grep -o 'name: Sluice'",
			"True\nCA:TRUE\nname: Sluice",
		},
		{"the user's NODE_OPTIONS", "own", "node -p process.title", "mine"},
		{"the user's JAVA_TOOL_OPTIONS", "own", quickJava + "-XshowSettings:properties -version 2>&1 | grep -o 'owner = me'", "owner = me"},
	} {
		t.Run(c.name, func(t *testing.T) {
			result := r.Try("exec", "a1", "-c", c.container, "--", "bash", "-euo", "pipefail", "-c", c.script)
			assert.Zero(t, result.Code, result.Stderr)
			assert.Equal(t, c.want, strings.TrimSpace(result.Stdout), result.Stderr)
		})
	}
}

func TestAGoldenSnapshotWithoutTheGeneratorsIsRebuiltAndItsActorsGoOn(t *testing.T) {
	r := parallel(t)
	d := withActor(r, noRestoreCache...)
	first := d.State("a1", "/count")
	r.Must("suspend", "a1")
	strip := func(m *snapshot.Manifest) {
		m.Containers[0].Added = slices.DeleteFunc(m.Containers[0].Added, func(f snapshot.AddedFile) bool { return f.Path != "/run/sluice/init" })
	}
	rewriteManifest(t, snapshotOf(r, "actor/a1"), strip)
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	assert.NotZero(t, r.Try("exec", "a1", "--", "cat", "/run/sluice/random/node.cjs").Code, "a restore adds only what its snapshot has")

	rewriteManifest(t, goldenOf(r, "a1"), strip)
	r.Must("create", "a2", "--from", "sandboxtemplate/coder")
	assert.NotEqual(t, first.Boot, d.State("a2", "/").Boot)
	assert.Contains(t, r.Must("describe", "revision/"+r.Status("actor/a2").Revision), "might share random numbers")
	assert.Equal(t, 3, d.State("a1", "/count").Count)
}
