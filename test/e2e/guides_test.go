package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/guide"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/provider"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestGettingStartedWorksAsWritten(t *testing.T) {
	r := parallel(t)
	g := guide.On(t, "docs/guides/getting-started.md", r)
	g.Replace("python:3.13", rig.ClientsImage(t))
	g.Replace(":8000/", ":"+portIn(r.Serve().Ingress)+"/")
	g.Origin("https://example.com", r.HTTPS("site.test", rig.Text("<title>Example Domain</title>\n")))
	g.Run()
}

func TestTheCodingAgentGuide(t *testing.T) {
	r := parallel(t)
	const modelKey, gitToken, repo = "real-model-key", "real-git-token", "my-org/my-app.git"
	packages := http.NewServeMux()
	servePackages(t, packages)
	npm := r.HTTPS("npm.test", packages.ServeHTTP)
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "x-access-token", Password: gitToken})
	git.Commit(t, repo, ociimage.File{Name: "package.json", Content: "{}"}, ociimage.File{Name: "test.js", Content: `require("@team/greeting")`})
	model := &provider.Provider{Key: modelKey, Respond: directCodex(t, "The tests pass, and the fix is on the branch fix-tests.",
		"env; npm install --registry "+npm.URL+"/npm/ @team/greeting && node test.js",
		"git switch -c fix-tests && git commit -am 'Add the missing dependency'",
	)}
	r.Serve()

	g := guide.On(t, "docs/guides/coding-agent.md", r)
	g.Env = append(g.Env, "OPENAI_API_KEY="+modelKey, "GITHUB_TOKEN="+gitToken)
	g.Origin("https://github.com", git.Server)
	g.Origin("https://registry.npmjs.org", npm)
	g.Origin("https://api.openai.com", r.HTTPS("llm.test", model.ServeHTTP))
	// The tests have no Docker, so a directory with the Dockerfile's files stands in for the image.
	g.Replace("docker-archive:image.tar", "dir:"+rig.ExampleRootFS(t, "coding-agent"))
	g.Replace("/usr/local/share/doc/sluice", rig.Repository())
	g.Instead("docker build", func(command string) string {
		return "test -f " + strings.TrimPrefix(command, "docker build --tag coding-agent ") + "/Dockerfile"
	})
	g.Instead("docker save --output image.tar coding-agent", func(string) string { return "" })
	output := g.Run()

	assert.Contains(t, git.Git(t, repo, "", "show", "fix-tests:package.json"), "@team/greeting")
	for _, seen := range []string{"hello from npm", "OPENAI_API_KEY=sluice-placeholder"} {
		assert.Contains(t, output, seen)
	}
	assert.NotRegexp(t, modelKey+"|"+gitToken, output)
	assert.Empty(t, r.Egress("task-1", "--denied"))
}

func TestTheAPIWithoutKeyGuide(t *testing.T) {
	r := parallel(t)
	api := r.HTTPS("api.test", rig.Text("[\n  {\n    \"title\": \"The login page is slow\",\n    \"number\": 1\n  }\n]\n"))
	r.Serve()

	g := guide.On(t, "docs/guides/api-without-key.md", r)
	g.Env = append(g.Env, "GITHUB_TOKEN=first-token", "NEW_GITHUB_TOKEN=second-token")
	g.Replace("python:3.13", rig.ClientsImage(t))
	g.Origin("https://api.github.com", api)
	output := g.RunTo("## Take it away")
	output += r.Must("exec", "t1", "--", "sh", "-c", "env; curl -sSf "+api.URL+"/repos/my-org/my-app/issues/1")
	output += g.Run()

	var received []string
	for _, request := range api.Requests() {
		received = append(received, request.Method+" "+request.Header.Get("Authorization"))
	}
	assert.Equal(t, []string{"GET Bearer first-token", "GET Bearer second-token"}, received)
	assert.NotRegexp(t, "first-token|second-token", output)
}

func TestTheDeniedRequestGuide(t *testing.T) {
	r := parallel(t)
	index, site := r.HTTPS("index.test", rig.Text("{}")), r.HTTPS("site.test", rig.Text("the page"))
	r.Serve()

	g := guide.On(t, "docs/guides/denied-request.md", r)
	g.Replace("python:3.13", rig.ClientsImage(t))
	g.Origin("https://pypi.org", index)
	g.Origin("https://example.com", site)
	g.Fails("sluice exec r1 -- curl -sSf https://example.com")
	g.Fails("sluice exec r1 -- curl -sSf https://pypi.org")
	g.RunTo("## Allow it")
	assert.Empty(t, append(index.Requests(), site.Requests()...))
	g.Run()
}

func TestTheModelSpendGuide(t *testing.T) {
	r := parallel(t)
	model := &provider.Provider{Key: "real-key", Respond: func(provider.Request) provider.Reply {
		return provider.Reply{Text: "Hello!", Usage: provider.Usage{Input: 12, Output: 80}}
	}}
	r.Serve()

	g := guide.On(t, "docs/guides/model-spend.md", r)
	g.Env = append(g.Env, "OPENAI_API_KEY=real-key")
	g.Replace("python:3.13", rig.ClientsImage(t))
	g.Origin("https://api.openai.com", r.HTTPS("llm.test", model.ServeHTTP))
	g.Run()

	require.Len(t, model.Requests(), 2, "the refused call must not reach the provider")
	assert.Contains(t, string(model.Requests()[0].Body), `"max_completion_tokens":4096`)
}

func TestTheWorkspaceGuide(t *testing.T) {
	r := parallel(t)
	layout := filepath.Join(t.TempDir(), "dev")
	for _, version := range []string{"1", "2"} {
		files := []ociimage.File{
			ociimage.Program(t, "bin/busybox", "/bin/busybox"), ociimage.Dir("work"),
			{Name: "etc/version", Content: version + "\n"}, {Name: "etc/gitconfig", Content: "# version " + version + "\n"},
		}
		for _, command := range []string{"sh", "sleep", "tail", "cat", "rm"} {
			files = append(files, ociimage.Symlink("bin/"+command, "busybox"))
		}
		ociimage.WriteLayout(t, layout, version, ociimage.New(t, v1.Config{}, files...))
	}
	r.Serve()

	g := guide.On(t, "docs/guides/workspace.md", r)
	g.Replace("registry.example.com/dev", "oci:"+layout)
	g.Fails("sluice exec w1 -- tail")
	g.RunTo("## Checkpoint and revert")
	starts := r.Status("actor/w1").Activations
	assert.NotZero(t, r.Try("exec", "w1", "--", "tail", "/dev/zero").Code)
	r.Eventually("restartPolicy has started the actor again", func() bool { return r.Status("actor/w1").Activations > starts })
	g.RunTo("## Survive the loss")
	assert.Equal(t, "2\n# version 1\n[user] name = Agent\n", r.Must("exec", "w1", "--", "cat", "/etc/version", "/etc/gitconfig"))
	assert.Equal(t, "1\n", r.Must("exec", "w2", "--", "cat", "/etc/version"))
	g.Run()
}

func TestTheBackupAndUpgradeGuide(t *testing.T) {
	r, prefix := parallel(t), t.TempDir()
	r.SweepOnFailure()
	released, installed := releasedSluice(t), filepath.Join(prefix, "bin", "sluice")
	require.NoError(t, os.Mkdir(filepath.Dir(installed), 0o755))
	require.NoError(t, os.Symlink(released, installed))
	r.Program = installed
	d := r.Serve()
	// Unlike a directory, this image is unpacked into the state directory, and so has to survive the backup.
	image := ociimage.New(t, v1.Config{}, ociimage.Program(t, "workload", filepath.Join(rig.RootFS(), "workload")))
	layout := t.TempDir()
	r.Apply(strings.Replace(rig.Template("coder", ""), rig.Image(), ociimage.WriteLayout(t, layout, "1", image), 1))
	for _, name := range []string{"a1", "a2"} {
		r.Must("create", name, "--from", "sandboxtemplate/coder")
		d.State(name, "/count")
	}
	r.Must("suspend", "a2")

	g := guide.On(t, "docs/guides/backup-and-upgrade.md", r)
	g.Replace("/var/lib/sluice", r.StateDir)
	g.Replace("/var/backups/sluice", filepath.Join(t.TempDir(), "backups"))
	g.Replace("/usr/local", prefix)
	// A real archive's bin/sluice is a link too. These lead to builds that have their own runsc beside them.
	for version, program := range map[string]string{"OLD": released, "NEW": rig.Sluice()} {
		name := "sluice-" + version + "-linux-amd64"
		archive := ociimage.Gzip(t, ociimage.Tar(t, ociimage.Symlink(name+"/bin/sluice", program)))
		require.NoError(t, os.WriteFile(filepath.Join(g.Dir, name+".tar.gz"), archive, 0o644))
	}
	// The test plays systemd's part, with the signals of the unit.
	g.Instead("systemctl", func(command string) string {
		switch command {
		case "systemctl stop sluice":
			require.Zero(t, d.Stop(syscall.SIGUSR1).Code)
		case "systemctl restart sluice":
			require.Zero(t, d.Stop(syscall.SIGTERM).Code)
			d = r.Serve()
		case "systemctl start sluice":
			d = r.Serve()
		default:
			require.Equal(t, "systemctl daemon-reload", command)
		}
		return ""
	})
	assertState := func(program string, counts map[string]int) {
		t.Helper()
		running, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", d.Process.Process.Pid))
		require.NoError(t, err)
		assert.Equal(t, program, running)
		assert.Len(t, strings.Fields(r.Must("get", "actors", "-o", "name")), len(counts))
		for name, want := range counts {
			assert.Equal(t, want, d.State(name, "/").Count, name)
		}
	}

	g.RunTo("## Upgrade")
	assert.Equal(t, 2, d.State("a1", "/count").Count)
	g.RunTo("## Restore only the store")
	r.Must("create", "a3", "--from", "sandboxtemplate/coder")
	d.State("a3", "/count")
	assert.Equal(t, 2, d.State("a1", "/").Count)
	g.RunTo("## Restore everything")
	assertState(rig.Sluice(), map[string]int{"a1": 2, "a2": 1, "a3": 1})
	require.NoError(t, os.RemoveAll(layout))
	g.Run()
	assertState(released, map[string]int{"a1": 1, "a2": 1})
}

func TestTheDevServerGuide(t *testing.T) {
	r := parallel(t)
	d := r.Serve()
	g := guide.On(t, "docs/guides/dev-server.md", r)
	writeViteApp(t, filepath.Join(g.Dir, "app"))
	g.Replace("node:26", rig.DevImage(t))
	g.Replace(":8000/", ":"+portIn(d.Ingress)+"/")
	g.Instead("sluice exec d1 -- npm install", func(string) string {
		return "sluice exec d1 -- sh -c 'mkdir node_modules && ln -s /opt/vite/node_modules/* /opt/vite/node_modules/.bin node_modules/'"
	})
	g.Instead("sluice port-forward", func(string) string { return "" })
	g.Fails("sluice attach d1 $SERVER")
	g.RunTo("## Open it")
	awaitListener(r, "d1", 5173)
	g.Run()
}
