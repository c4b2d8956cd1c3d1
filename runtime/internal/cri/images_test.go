//go:build cri

package cri

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

const (
	passwd = "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"
	group  = "root:x:0:\nwww-data:x:33:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\nnogroup:x:65534:\n"

	// server stands in for nginx and Apache, with what critest looks for of each: a name, a PID file and a log line.
	server = `#!/bin/sh
trap exit TERM
echo $$ >/var/run/nginx.pid
echo httpd is starting
httpd -f -p "${PORT:-80}" -h /www &
wait
`
	effectiveUID = `#include <stdio.h>
#include <unistd.h>
int main(void) { printf("Effective uid: %d\n", geteuid()); }
`
)

// pushImages builds, from BusyBox, an image for each name that critest pulls by tag.
func pushImages(t *testing.T, r *registry.Registry) {
	files := []ociimage.File{
		ociimage.Dir("bin"), ociimage.Dir("etc"), ociimage.Dir("tmp"), ociimage.Dir("var"), ociimage.Dir("var/run"), ociimage.Dir("www"),
		ociimage.Program(t, "bin/busybox", "/bin/busybox"),
		{Name: "bin/nginx", Content: server, Mode: 0o755},
		{Name: "etc/passwd", Content: passwd}, {Name: "etc/group", Content: group}, {Name: "www/index.html", Content: "hello"},
	}
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	require.NoError(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			files = append(files, ociimage.Symlink("bin/"+applet, "busybox"))
		}
	}
	base := ociimage.Tar(t, append(files, machinePrograms(t, "pgrep", "ipcs")...)...)
	push := func(config v1.Config, extra []ociimage.File, names ...string) {
		config.Env = append(config.Env, "PATH=/bin")
		// The name makes each image differ from the others.
		own := ociimage.Tar(t, slices.Concat(extra, []ociimage.File{{Name: "name", Content: names[0]}})...)
		for _, name := range names {
			r.Push(t, name, ociimage.FromLayers(t, config, base, own))
		}
	}

	const e2e, tools = "e2e-test-images/", "k8s-staging-cri-tools/"
	shell, serve := v1.Config{Cmd: []string{"sh"}}, []string{"nginx", "master process"}
	push(v1.Config{Cmd: []string{"tail", "-f", "/dev/null"}}, nil, "pause:latest")
	push(shell, nil, e2e+"busybox:1.29-2")
	push(v1.Config{Cmd: serve}, nil, e2e+"nginx:1.14-2", e2e+"httpd:2.4.39-4")
	push(v1.Config{Cmd: serve, Env: []string{"PORT=12003"}}, nil, tools+"hostnet-nginx-"+runtime.GOARCH+":latest")
	push(v1.Config{Cmd: []string{"/euid"}}, []ociimage.File{setuidProgram(t)}, e2e+"nonewprivs:1.3")
	for _, name := range []string{"1:latest", "2:latest", "3:latest", "latest:latest", "tag:test", "tag:all"} {
		push(shell, nil, tools+"test-image-"+name)
	}
	push(shell, nil, tools+"test-image-tags:1", tools+"test-image-tags:2", tools+"test-image-tags:3")
	for name, user := range map[string]string{
		"user-uid": "1002", "user-username": "www-data", "user-uid-group": "1003:1004", "user-username-group": "www-data:1004",
		"predefined-group": "default-user",
	} {
		push(v1.Config{Cmd: shell.Cmd, User: user}, nil, tools+"test-image-"+name+":latest")
	}
}

// machinePrograms returns programs that Debian's BusyBox lacks, with their libraries.
func machinePrograms(t *testing.T, names ...string) (files []ociimage.File) {
	for _, name := range names {
		path, err := exec.LookPath(name)
		require.NoError(t, err, "install procps and util-linux")
		files = append(files, ociimage.Program(t, "bin/"+name, path))
		linked, err := exec.Command("ldd", path).Output()
		require.NoError(t, err)
		for library := range strings.FieldsSeq(string(linked)) {
			if filepath.IsAbs(library) {
				files = append(files, ociimage.Program(t, library[1:], library))
			}
		}
	}
	return files
}

func setuidProgram(t *testing.T) ociimage.File {
	path := filepath.Join(t.TempDir(), "euid")
	compile := exec.Command("gcc", "-static", "-x", "c", "-o", path, "-")
	compile.Stdin = strings.NewReader(effectiveUID)
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)
	program := ociimage.Program(t, "euid", path)
	program.Mode = 0o4755
	return program
}
