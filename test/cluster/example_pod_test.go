//go:build cluster

package cluster

import (
	"os/exec"
	"regexp"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-dev/sluice/test/fixture/kube"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// curlImage has a shell and this machine's curl. The cluster has no uplink over which to pull the example's image.
func curlImage(t *testing.T) v1.Image {
	const curl = "/usr/bin/curl"
	libraries, err := exec.Command("ldd", curl).Output()
	require.NoError(t, err, "run `make test-cluster`, which installs curl")
	files := []ociimage.File{ociimage.Program(t, "bin/sh", "/bin/busybox"), ociimage.Program(t, "bin/curl", curl)}
	for _, match := range regexp.MustCompile(`/(\S+) \(0x`).FindAllStringSubmatch(string(libraries), -1) {
		files = append(files, ociimage.Program(t, match[1], "/"+match[1]))
	}
	return ociimage.New(t, v1.Config{Env: []string{"PATH=/bin"}}, files...)
}

func TestThePodExample(t *testing.T) {
	t.Parallel()
	c := kube.New(t)
	tickets, other := c.HTTPS("tickets.test", rig.Text("two open tickets\n")), c.HTTPS("other.test", rig.Text("other"))
	c.Apply(rig.Example(t, "pod/pod.yaml", "buildpack-deps:bookworm-curl", c.Push("example-curl:1", curlImage(t)),
		"https://tickets.example.com", tickets.URL, "https://other.example.com", other.URL, "replace-me", "open-sesame"))

	pod := kube.Await(c, "reader", "it has ended", func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	log := c.Logs("reader", "")
	require.Equal(t, corev1.PodSucceeded, pod.Status.Phase, log)
	for _, line := range []string{"two open tickets", "DELETE", "other hosts are closed"} {
		assert.Contains(t, log, line)
	}
	require.Len(t, tickets.Requests(), 1)
	assert.Equal(t, "Bearer open-sesame", tickets.Requests()[0].Header.Get("Authorization"))
	assert.Empty(t, other.Requests())
}
