package bench_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// toolInputs makes, inside an actor, what the tools work on: a repository of random data, another one and npm packages from
// the image's own files, and a C project that includes the C library's headers.
const toolInputs = `set -e; mkdir /in; cd /in
cp -rL /usr/share/nodejs small; cp -rL /usr/include /usr/lib/python3* small/
git -C small init -q; git -C small add .; git -C small -c gc.auto=0 -c user.name=bench -c user.email=bench@example.com commit -qm files; git -C small gc -q
git init -q --bare -b main large; python3 -c '
import os, sys
out, size = sys.stdout.buffer, (1 << 30) // 30000
out.write(b"commit refs/heads/main\ncommitter bench <bench@example.com> 0 +0000\ndata 0\n")
for i in range(30000):
    out.write(b"M 100644 inline %d/%d\ndata %d\n%b\n" % (i // 100, i, size, os.urandom(size)))
' | git -C large -c core.compression=0 fast-import --quiet --depth=0
mkdir app packages; cd packages
for dir in /usr/share/nodejs/[a-d]*/; do
  name=$(basename "$dir"); cp -rL "$dir" package; echo "{\"name\": \"p-$name\", \"version\": \"1.0.0\"}" >package/package.json
  tar czf "$name.tgz" package; rm -r package
done
cd ../app; echo '{}' >package.json; npm install --offline --no-audit --silent ../packages/*.tgz; rm -r node_modules
mkdir ../c; cd ../c
for i in $(seq 60); do
  printf '#include <%s.h>\n' stdio stdlib string math pthread signal netdb unistd >$i.c
  for j in $(seq 20); do echo "double f${i}_$j(double x) { for (int n = 0; n < $j; n++) x += sin(x * n) + rand(); return x; }"; done >>$i.c
done
echo 'int main(void) { return 0; }' >main.c
printf 'all: $(patsubst %%.c,%%.o,$(wildcard *.c))\n\t$(CC) -o program $^ -lm\n' >Makefile`

func scriptOutput(b *testing.B, script string, args ...string) string {
	command := exec.Command(filepath.Join(rig.Repository(), "hack", script), args...)
	command.Stderr = os.Stderr
	path, err := command.Output()
	require.NoError(b, err)
	return strings.TrimSpace(string(path))
}

// BenchmarkTools times everyday work inside an actor of this build and inside one of the first release, in turns.
func BenchmarkTools(b *testing.B) {
	const rounds = 3
	image := scriptOutput(b, "clients-rootfs.sh", "git,python3,nodejs,npm,gcc,libc6-dev,make")
	start := func(program string) *rig.Rig {
		r := rig.New(b)
		r.Program = program
		r.Serve()
		r.Apply(fmt.Sprintf("kind: SandboxTemplate\nmetadata: {name: tools}\nspec: {spares: 0, containers: [{name: app, image: %q, command: [sleep, infinity]}]}", "dir:"+image))
		r.Must("create", "a1", "--from", "sandboxtemplate/tools")
		output, err := r.Command("exec", "a1", "--", "sh", "-c", toolInputs).CombinedOutput()
		require.NoError(b, err, "%s", output)
		return r
	}
	now, released := start(rig.Sluice()), start(scriptOutput(b, "build-release.sh"))
	compare := func(before, timed string) (ratio float64, text string) {
		times := map[*rig.Rig][]float64{}
		for range rounds {
			for _, r := range []*rig.Rig{now, released} {
				r.Must("exec", "a1", "--", "sh", "-c", before)
				syscall.Sync()
				times[r] = append(times[r], millisecondsOf(func() { r.Must("exec", "a1", "--", "sh", "-c", timed) }))
			}
		}
		return ratioOf(times[now], times[released])
	}
	_, text := compare("rm -rf /out", "git clone -q file:///in/small /out")
	b.Log("`git clone` of 124 MiB in 29,600 files, against the first release:", text)
	for _, tool := range []struct{ name, before, timed string }{
		{"`git clone` of 1 GiB in 30,000 files", "rm -rf /out", "git clone -q file:///in/large /out"},
		{"`npm ci`", "rm -rf /in/app/node_modules", "cd /in/app && npm ci --offline --no-audit --silent"},
		{"A C build", "rm -f /in/c/*.o", "make -s -j2 -C /in/c CFLAGS=-O1"},
	} {
		ratio, text := compare(tool.before, tool.timed)
		verdict(b, tool.name+" inside an actor, against the first release", text, "at most 1.15 times", ratio <= 1.15)
	}
	for _, r := range []*rig.Rig{now, released} {
		r.Must("delete", "--wait", "actor/a1")
	}
}
