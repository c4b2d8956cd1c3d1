package e2e_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// showCredentials answers with the two headers that tests have the gateway set.
func showCredentials(w http.ResponseWriter, req *http.Request) {
	fmt.Fprintf(w, "%q %q", req.Header.Values("Authorization"), req.Header.Values("X-Api-Key"))
}

func TestOneSkillUnderEveryLanguageFromBothSources(t *testing.T) {
	t.Parallel()
	server := filepath.Join(t.TempDir(), "server")
	require.NoError(t, rig.BuildProgram("test/e2e/testdata/scenario/go", server))
	app := func(hostPaths ...string) v1.Image {
		var files []ociimage.File
		for _, path := range hostPaths {
			files = append(files, ociimage.Program(t, filepath.Base(path), path))
		}
		return ociimage.FromLayers(t, v1.Config{}, ociimage.Tar(t, files...))
	}
	skill := app("testdata/scenario/probe.sh")
	for _, language := range []struct {
		name, command string
		app           v1.Image
	}{
		{"Go", "/app/server", app(server)},
		{"Python", "python3, /app/server.py", app("testdata/scenario/server.py")},
		{"Node", "node, /app/server.js", app("testdata/scenario/server.js")},
		{"Shell", "/app/server.sh", app("testdata/scenario/server.sh", "/bin/busybox")},
	} {
		for _, kind := range []string{"SandboxTemplate", "Agent"} {
			t.Run(language.name+"/"+kind, func(t *testing.T) { playScenario(t, kind, language.command, language.app, skill) })
		}
	}
}

func playScenario(t *testing.T, kind, command string, app, skill v1.Image) {
	r := parallel(t)
	store := registry.Start(t, registry.Options{Options: r.TLS("registry.test")})
	startup, model := r.HTTPS("startup.test", rig.Text("loaded")), r.HTTPS("model.test", showCredentials)
	tickets, search := r.HTTPS("tickets.test", showCredentials), r.HTTPS("search.test", showCredentials)
	appRef, skillRef := store.Push(t, "app:1", app), store.Push(t, "skill:1", skill)

	const everyPolicy = "egressPolicyRefs: [{name: startup}, {name: tools}]"
	source := func(command string) []string {
		template := fmt.Sprintf(`kind: SandboxTemplate
metadata: {name: coder}
spec:
  containers:
    - {name: app, image: %q, command: [%s], env: [{name: STARTUP_URL, value: %q}], readyz: {httpGet: {port: 8080}, timeoutSeconds: 80}}
  artifacts: [{mountPath: /app, oci: {reference: %q}}]
`, rig.ClientsImage(t), command, startup.URL, appRef)
		mount := fmt.Sprintf("{mountPath: /skill, oci: {reference: %q}}", skillRef)
		if kind == "SandboxTemplate" {
			return []string{template[:len(template)-len("]\n")] + ", " + mount + "]\n  " + everyPolicy}
		}
		return []string{template, fmt.Sprintf(`kind: Agent
metadata: {name: coder}
spec:
  templateRef: {name: coder}
  artifacts: [%s]
  model: {baseURL: "%s/v1", authentication: {header: X-Api-Key, secretKeyRef: {name: keys, key: model}}}
  %s`, mount, model.URL, everyPolicy)}
	}
	d := r.Serve()
	answer := func(actor, path string) string {
		t.Helper()
		status, body := d.Get(actor, path)
		require.Equal(t, http.StatusOK, status, "%s %s: %s", actor, path, body)
		return body
	}
	assertAccess := func(granted bool, actors ...string) {
		t.Helper()
		for _, actor := range actors {
			if granted {
				assert.Equal(t, `["Bearer ticket-key"] ["made-up"]`, answer(actor, "/probe?"+tickets.URL))
				assert.Equal(t, `["made-up"] ["search-key"]`, answer(actor, "/probe?"+search.URL))
			} else {
				before := len(tickets.Requests())
				status, body := d.Get(actor, "/probe?"+tickets.URL)
				assert.Equal(t, http.StatusBadGateway, status)
				assert.Contains(t, body, "curl: ")
				assert.Len(t, tickets.Requests(), before)
			}
			if kind == "Agent" {
				assert.Equal(t, `["made-up"] ["model-key"]`, answer(actor, "/probe?"+model.URL+"/v1/chat"))
			}
		}
	}
	from, nothing := kind+"/coder", rig.Policy("tools", "https://other.test")

	r.Apply(append(source(command), nothing, rig.Policy("startup", startup.URL),
		rig.Secret("keys", "tickets: ticket-key, search: search-key, model: model-key"))...)
	r.Must("create", "first", "--from", from)
	good := r.Status("actor/first").Revision
	assert.Equal(t, "1", answer("first", "/count"))
	assertAccess(false, "first")

	// A live grant.
	r.Apply(rig.Policy("tools",
		`{origin: "`+tickets.URL+`", authentication: {header: Authorization, prefix: "Bearer ", secretKeyRef: {name: keys, key: tickets}}}`,
		`{origin: "`+search.URL+`", authentication: {header: X-Api-Key, secretKeyRef: {name: keys, key: search}}}`))
	assertAccess(true, "first")

	// An edit that fails leaves the last good revision in use.
	r.Apply(source(`"false"`)...)
	assert.NotEqual(t, good, r.AwaitReason(from, "ContainerExited").LatestRevision)
	r.Must("create", "second", "--from", from)
	assert.Equal(t, good, r.Status("actor/second").Revision)
	assert.Equal(t, "loaded", answer("second", "/"))

	r.Must("suspend", "first")
	r.Must("resume", "first")
	assert.Equal(t, "2", answer("first", "/count"))
	r.Must("fork", "first", "fork")
	assert.Equal(t, "3", answer("fork", "/count"))
	assertAccess(true, "first", "second", "fork")

	// A revocation reaches the running actors and the suspended one.
	r.Must("suspend", "first")
	r.Apply(nothing)
	assertAccess(false, "second", "fork", "first")
	assert.Equal(t, "3", answer("first", "/count"))
	assert.Len(t, startup.Requests(), 1, "only the golden build ran the start-up probe")
}
