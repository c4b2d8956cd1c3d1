package random

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

func TestTheLibrariesAreBuiltFromTheirSourcesAndNeedNoOther(t *testing.T) {
	sum := sha256.New()
	for _, pattern := range []string{"guest/*.c", "guest/*.h"} {
		names, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, name := range names {
			source, err := os.ReadFile(name)
			require.NoError(t, err)
			sum.Write(source)
		}
	}
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, name := range []string{arch + "/random.so", arch + "/preload.so"} {
			content, err := guest.ReadFile("guest/" + name)
			require.NoError(t, err)
			object, err := elf.NewFile(bytes.NewReader(content))
			require.NoError(t, err)
			assert.Equal(t, machine, object.Machine, name)
			id, err := object.Section(".note.gnu.build-id").Data()
			require.NoError(t, err)
			assert.True(t, bytes.HasSuffix(id, sum.Sum(nil)), "%s is stale: run `make generate`", name)
			needed, err := object.ImportedLibraries()
			require.NoError(t, err)
			assert.Empty(t, needed, name)
		}
	}
}

// image makes a container of these files. Content that begins with "->" makes a link.
func image(t *testing.T, files map[string]string, env ...string) specs.Spec {
	root := t.TempDir()
	for name, content := range files {
		name = filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, link := strings.CutPrefix(content, "->"); link {
			require.NoError(t, os.Symlink(target, name))
		} else {
			require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
	return specs.Spec{Root: &specs.Root{Path: root}, Process: &specs.Process{Args: []string{"app"}, Cwd: "/work", Env: env}}
}

func TestWhichFilesOfAnImageAreChanged(t *testing.T) {
	for name, c := range map[string]struct {
		files   map[string]string
		changed []string
		own     string
	}{
		"scratch": {nil, nil, "/etc/ssl/openssl.cnf"},
		"Debian with Node": {
			map[string]string{"/usr/lib/ssl/openssl.cnf": "->/etc/ssl/openssl.cnf", "/etc/ssl/openssl.cnf": "", "/usr/bin/node": ""},
			[]string{"replace /usr/lib/ssl/openssl.cnf", "append /etc/ld.so.preload"}, "/etc/ssl/openssl.cnf",
		},
		"Alpine": {map[string]string{"/etc/ssl/openssl.cnf": ""}, []string{"append /etc/ssl/openssl.cnf"}, "/etc/ssl/openssl.cnf"},
		"Red Hat": {
			map[string]string{"/etc/pki/tls/openssl.cnf": "", "/etc/ssl/openssl.cnf": "->../pki/tls/openssl.cnf"},
			[]string{"append /etc/pki/tls/openssl.cnf", "replace /etc/ssl/openssl.cnf"}, "/etc/pki/tls/openssl.cnf",
		},
		"conda": {map[string]string{"/opt/conda/ssl/openssl.cnf": ""}, []string{"append /opt/conda/ssl/openssl.cnf"}, "/opt/conda/ssl/openssl.cnf"},
		"links that leave the image or loop": {
			map[string]string{"/usr/lib/ssl/openssl.cnf": "->../../../../../../../../etc/passwd", "/etc/ssl/openssl.cnf": "->openssl.cnf"},
			nil, "/etc/ssl/openssl.cnf",
		},
	} {
		t.Run(name, func(t *testing.T) {
			env, files, err := Plan(1, image(t, c.files, "PATH=/opt/conda/bin:/usr/bin"))
			require.NoError(t, err)
			var changed []string
			for _, file := range files {
				switch {
				case slices.Contains(env, "OPENSSL_CONF="+file.Path):
					assert.Contains(t, string(file.Content), `.include = "`+c.own+`"`)
				case file.Append:
					changed = append(changed, "append "+file.Path)
				default:
					changed = append(changed, "replace "+file.Path)
				}
			}
			assert.Equal(t, c.changed, changed)
			assert.Len(t, files, len(changed)+1)
		})
	}
}

func TestTheSectionThatAConfigurationChoosesIsExtended(t *testing.T) {
	for name, text := range map[string]string{
		"plain":                   "openssl_conf=chosen",
		"a comment and Windows":   "\ufeffopenssl_conf = chosen # not this\r\n#openssl_conf = other\r\n",
		"quoted and continued":    "openssl_conf = \\\n'cho'\"sen\"",
		"the last of two":         "openssl_conf = other\n[ a ]\n[ default ]\nopenssl_conf = chosen\n[b]\nopenssl_conf = other",
		"set from elsewhere":      "[a]\ndefault::openssl_conf = chosen",
		"variables":               "a = o\n[s]\nb = s\n[default]\nopenssl_conf = ${ENV::START}$a$(s::b)en",
		"an included directory":   ".include = /etc/more",
		"a relative include":      ".include ../etc/more/a.cnf",
		"a directory of includes": ".pragma includedir:/etc/more\n.include a.cnf",
		"missing and endless":     ".include /absent\n.include /fifo\nopenssl_conf = chosen",
	} {
		t.Run(name, func(t *testing.T) {
			spec := image(t, map[string]string{
				"/work/my.cnf": text, "/etc/more/a.cnf": "openssl_conf = chosen", "/etc/more/b.off": "openssl_conf = other",
			}, "OPENSSL_CONF=my.cnf", "START=ch")
			require.NoError(t, syscall.Mkfifo(filepath.Join(spec.Root.Path, "fifo"), 0o600))
			_, files, err := Plan(1, spec)
			require.NoError(t, err)
			for _, part := range []string{`.include = "/work/my.cnf"`, "\nopenssl_conf = chosen\n", "[chosen]\nproviders.sluice = sluice_with_default\n"} {
				assert.Contains(t, string(files[0].Content), part)
			}
		})
	}
}

func TestTheDefaultProviderStaysOffWhereAConfigurationChoosesOthers(t *testing.T) {
	const text = "openssl_conf = init\n[init]\nproviders = list\n[list]\nfips = module\n[module]\nactivate = "
	for activate, want := range map[string]string{"1": "sluice_alone", "no": "sluice_with_default"} {
		_, files, err := Plan(1, image(t, map[string]string{"/etc/ssl/openssl.cnf": text + activate}))
		require.NoError(t, err)
		assert.Contains(t, string(files[0].Content), "[init]\nproviders.sluice = "+want+"\n")
	}
}

func TestAConfigurationPastTheLimitsIsRefused(t *testing.T) {
	for name, text := range map[string]string{
		"large":                strings.Repeat("#", maxConfigBytes+1),
		"including itself":     strings.Repeat(".include /etc/ssl\n", 10),
		"a value that doubles": "a = x\n" + strings.Repeat("a = $a$a\n", 64),
	} {
		_, _, err := Plan(0, image(t, map[string]string{"/etc/ssl/openssl.cnf": text}))
		assert.ErrorContains(t, err, `"/etc/ssl/openssl.cnf" has more than 1024 KiB or 256 files`, name)
	}
}

func TestAGoldenSnapshotNeedsThisBuildsFiles(t *testing.T) {
	_, files, err := Plan(0, image(t, nil))
	require.NoError(t, err)
	manifest := &snapshot.Manifest{Containers: []snapshot.Container{{Added: files}}}
	require.NoError(t, CheckGolden(manifest))
	files[0].Content = []byte("an earlier build")
	assert.True(t, snapshot.Unusable(CheckGolden(manifest)))
}
