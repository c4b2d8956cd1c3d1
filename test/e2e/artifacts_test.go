package e2e_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

func dockerSecret(name string, store *registry.Registry) string {
	return rig.Secret(name, fmt.Sprintf(".dockerconfigjson: %q", store.DockerConfig()))
}

func TestPrivateArtifactsAreFetchedOnceAndByTheFetcherAlone(t *testing.T) {
	r := parallel(t)
	const password = "fetcher-only-password"
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "robot", Password: password})
	oci := registry.Start(t, registry.Options{
		Options: r.TLS("registry.test"), Username: "robot", Password: password,
		TokenService: new(r.TLS("tokens.test")), BlobStore: new(r.TLS("blobs.test")),
	})
	s3 := s3server.Start(t, s3server.Options{Options: r.TLS("s3.test"), AccessKeyID: "robot", SecretAccessKey: password})
	commit := git.Commit(t, "skills.git", ociimage.File{Name: "review/SKILL.md", Content: "git\n"}, ociimage.File{Name: "other"})
	reference := oci.Push(t, "skill:1", ociimage.Artifact(t, ociimage.Blob{Title: "SKILL.md", Content: []byte("oci\n")}))
	sum := s3.Put(t, "skills", "c.tar.gz", ociimage.Gzip(t, ociimage.Tar(t, ociimage.File{Name: "SKILL.md", Content: "s3\n"})))
	servers := []*front.Server{git.Server, oci.Server, oci.TokenService, oci.BlobStore, s3.Server}
	requests := func() (counts []int) {
		for _, server := range servers {
			counts = append(counts, len(server.Requests()))
		}
		return counts
	}

	d := r.Serve()
	r.Apply(rig.Secret("git", "username: robot, password: "+password), dockerSecret("oci", oci),
		rig.Secret("s3", "AWS_ACCESS_KEY_ID: robot, AWS_SECRET_ACCESS_KEY: "+password), fmt.Sprintf(`kind: SandboxTemplate
metadata: {name: coder}
spec:
  containers:
    - {name: app, image: %[1]q, command: [/workload], readyz: {httpGet: {port: 8080, path: /readyz}}}
    - {name: side, image: %[1]q, command: [sh, -c, "exec 3</skills/git/SKILL.md; cd /skills/s3; exec sleep 9999"]}
  artifacts:
    - {mountPath: /skills/git, git: {url: %q, commit: %q}, path: review, secretRef: {name: git}}
    - {mountPath: /skills/oci, oci: {reference: %q}, secretRef: {name: oci}}
    - {mountPath: /skills/s3, s3: {endpoint: %q, bucket: skills, key: c.tar.gz, sha256: %q}, secretRef: {name: s3}}`,
			rig.Image(), git.RepoURL("skills.git"), commit, reference, s3.URL, sum))
	assertMounted := func(actor string) {
		t.Helper()
		for _, container := range []string{"app", "side"} {
			assert.Equal(t, "git\noci\ns3\n3\n", r.Must("exec", actor, "-c", container, "--", "sh", "-c",
				`cat /skills/*/*; touch /skills/git/x /skills/oci/SKILL.md /skills/s3/x 2>&1 | grep -c Read-only`))
		}
	}
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assertMounted("a1")
	fetched := requests()
	assert.NotContains(t, fetched, 0, "every host took part")
	audited := map[string]string{}
	for _, record := range r.Egress("sandboxtemplate/coder") {
		audited[record.Host] = record.Artifact
	}
	assert.Contains(t, audited["blobs.test"], "/skills/oci")

	for _, server := range servers {
		body, ok := d.Fetch("a1", server.URL)
		assert.False(t, ok, "the workload reached %s: %s", server.URL, body)
	}
	r.Must("fork", "a1", "a2")
	assertMounted("a2")
	require.Zero(t, d.Stop(syscall.SIGTERM).Code)
	r.Serve()
	r.Must("create", "a3", "--from", "sandboxtemplate/coder")
	assertMounted("a1")
	assertMounted("a3")
	assert.Equal(t, fetched, requests())

	// A snapshot holds all of a sandbox's memory, environment and written files.
	for _, dir := range []string{"snapshots", "records"} {
		assert.Empty(t, filesHolding(t, filepath.Join(r.StateDir, dir), password))
	}
	assert.NotContains(t, d.Output()+r.Must("get", "revisions", "-o", "json")+r.Must("get", "secrets", "-o", "json"), password)
}

func TestAFailedArtifactIsNamedWithItsReason(t *testing.T) {
	r := parallel(t)
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "robot", Password: "right"})
	commit := git.Commit(t, "skills.git", ociimage.File{Name: "SKILL.md"})
	s3 := s3server.Start(t, s3server.Options{Options: r.TLS("s3.test")})
	s3.Put(t, "skills", "a.tar", ociimage.Tar(t, ociimage.File{Name: "SKILL.md"}))
	climbing := s3.Put(t, "skills", "climbs.tar", ociimage.Tar(t, ociimage.File{Name: "../out"}))
	oci := registry.Start(t, registry.Options{Options: r.TLS("registry.test"), BlobStore: new(r.TLS("blobs.test"))})
	reference := oci.Push(t, "skill:1", ociimage.New(t, v1.Config{}, ociimage.File{Name: "SKILL.md"}))
	oci.BlobStore.Stop()
	r.Resolver.Set("untrusted.test", "127.0.0.1")
	certificate, _ := front.SelfSigned(t, "untrusted.test")
	untrusted := front.Start(t, front.Options{Hostname: "untrusted.test", Certificate: certificate}, rig.Text(""))

	fromGit := func(url, secret string) string {
		return fmt.Sprintf("git: {url: %q, commit: %q}, secretRef: {name: %s}", url, commit, secret)
	}
	fromS3 := func(key, sum string) string {
		return fmt.Sprintf("s3: {endpoint: %q, bucket: skills, key: %s, sha256: %q}", s3.URL, key, sum)
	}
	cases := []struct{ name, artifact, reason, detail string }{
		{"checksum", fromS3("a.tar", strings.Repeat("a", 64)), "ArtifactInvalid", strings.Repeat("a", 64)},
		{"climbs", fromS3("climbs.tar", climbing), "ArtifactInvalid", "../out"},
		{"absent", fromS3("absent.tar", climbing), "HTTPError", "404"},
		{"login", fromGit(git.RepoURL("skills.git"), "wrong"), "HTTPError", "401"},
		{"secret", fromGit(git.RepoURL("skills.git"), "nowhere"), "CredentialUnavailable", "nowhere"},
		{"name", fromGit("https://unknown.test/a.git", "wrong"), "DNSFailure", "unknown.test"},
		{"trust", fromGit(untrusted.URL+"/a.git", "wrong"), "TLSFailure", "untrusted.test"},
		{"redirect", fmt.Sprintf("oci: {reference: %q}", reference), "Unreachable", "blobs.test"},
	}
	r.Serve()
	documents := []string{rig.Secret("wrong", "username: robot, password: wrong")}
	for _, c := range cases {
		documents = append(documents, rig.Template(c.name, "", "artifacts: [{mountPath: /skills/"+c.name+", "+c.artifact+"}]"))
	}
	r.Apply(documents...)
	for _, c := range cases {
		failure := r.AwaitReason("sandboxtemplate/"+c.name, "StartupFetchFailed").Condition("StartupFetchFailed")
		assert.Equal(t, c.reason, failure.Reason, failure.Message)
		assert.Contains(t, failure.Message, "/skills/"+c.name)
		assert.Contains(t, failure.Message, c.detail)
	}

	r.Apply(rig.Secret("wrong", "username: robot, password: right"))
	r.Await("sandboxtemplate/login", "Ready")
}
