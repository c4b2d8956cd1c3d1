package e2e_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// helperAgent is the Agent helper, of the template coder. Each of spec is a line of the spec.
func helperAgent(spec ...string) string {
	return "kind: Agent\nmetadata: {name: helper}\nspec:\n  templateRef: {name: coder}\n  " + strings.Join(spec, "\n  ")
}

func TestAnAgentsCredentialsGoOnlyUnderTheirPaths(t *testing.T) {
	r := parallel(t)
	api, own := r.HTTPS("api.test", showCredentials), r.HTTPS("own.test", showCredentials)
	r.Serve()
	r.Apply(rig.Secret("keys", "model: real-model-key, docs: real-docs-key"), rig.Policy("skills", "https://other.test"),
		"kind: SandboxTemplate\nmetadata: {name: coder}\nspec: {containers: [{name: app, image: '"+rig.ClientsImage(t)+"', command: [sleep, infinity]}]}",
		helperAgent(usesSkills,
			`model: {baseURL: "`+api.URL+`/v1", authentication: {header: Authorization, prefix: "Bearer ", secretKeyRef: {name: keys, key: model}}}`,
			"mcpServers:",
			`- {name: team-docs, url: "`+api.URL+`/mcp", headersFrom: [{name: X-Api-Key, secretKeyRef: {name: keys, key: docs}}]}`,
			`- {name: own, url: "`+own.URL+`/mcp", tokenPassthrough: true}`))
	r.Must("create", "a1", "--from", "agent/helper")
	curl := func(url string) string {
		// The origin echoes the keys, and the actor's memory keeps the output of its commands.
		return strings.ReplaceAll(inShell(r, "a1",
			`curl -s -o /tmp/body -w '%{http_code} ' -H "Authorization: Bearer $OPENAI_API_KEY" "`+url+`" && sed s/real-/REAL-/g /tmp/body`), "REAL-", "real-")
	}
	const untouched = `200 ["Bearer sluice-placeholder"] []`
	assertPinned := func() {
		t.Helper()
		assert.Equal(t, `200 ["Bearer real-model-key"] []`, curl("$OPENAI_BASE_URL/chat/completions"))
		assert.Equal(t, `200 ["Bearer sluice-placeholder"] ["real-docs-key"]`, curl("$SLUICE_MCP_TEAM_DOCS_URL"))
		assert.Equal(t, untouched, curl("$SLUICE_MCP_OWN_URL"))
	}
	assertPinned()
	assert.Regexp(t, "^403 ", curl(api.URL+"/v10"))
	assert.JSONEq(t, fmt.Sprintf(`[{"name": "team-docs", "url": "%s/mcp"}, {"name": "own", "url": "%s/mcp"}]`, api.URL, own.URL),
		r.Must("exec", "a1", "--", "printenv", "SLUICE_MCP_SERVERS"))

	// A grant of the whole origin opens its other paths, and brings them no credential.
	r.Apply(rig.Policy("skills", api.URL))
	assert.Equal(t, untouched, curl(api.URL+"/v10"))
	assertPinned()

	conflict := r.Try("apply", "--wait", "-f", r.File("conflict.yaml", rig.Manifest(rig.Policy("skills", api.URL,
		`{origin: "`+own.URL+`", authentication: {header: Authorization, secretKeyRef: {name: keys, key: docs}}}`))))
	assert.Equal(t, 1, conflict.Code)
	assert.Contains(t, conflict.Stderr, "EgressPolicy/skills")
	assert.Contains(t, conflict.Stderr, "MCP server own")
	assert.Regexp(t, "^403 ", curl(api.URL+"/v10"))
	assertPinned()

	r.Must("suspend", "a1")
	for _, key := range []string{"real-model-key", "real-docs-key"} {
		assert.Empty(t, filesHolding(t, filepath.Join(r.StateDir, "snapshots"), key))
	}
}

func TestActorsOutliveTheirSourceWithPinnedAccessAlone(t *testing.T) {
	r := parallel(t)
	gone := make(chan struct{}, 1)
	model, stream := r.HTTPS("model.test", showCredentials), r.HTTPS("stream.test", dripping(gone))
	agent := helperAgent(usesSkills, `model: {baseURL: "`+model.URL+`", authentication: {header: X-Api-Key, secretKeyRef: {name: keys, key: a}}}`)
	d := r.Serve()
	r.Apply(rig.Secret("keys", "a: first"), rig.Policy("skills", stream.URL), rig.Template("coder", ""), agent)
	r.Must("create", "awake", "--from", "agent/helper")
	r.Must("create", "asleep", "--from", "agent/helper", "--suspended")
	d.Get("awake", "/hold?url="+stream.URL)
	require.Equal(t, 1, d.State("awake", "/").Held)

	r.Must("delete", "--wait", "agent/helper")
	receive(t, gone, "the end of the revoked connection")
	r.Apply(agent, rig.Secret("keys", "a: rotated"))
	r.Must("fork", "awake", "fork")
	for _, name := range []string{"awake", "asleep", "fork"} {
		status, _ := d.Get(name, "/hold?url="+stream.URL)
		assert.Equal(t, http.StatusBadGateway, status, "a new source of the same name gave %s its grants", name)
		body, _ := d.Fetch(name, model.URL)
		assert.Equal(t, `[] ["rotated"]`, body, name)
	}
	assert.Len(t, stream.Requests(), 1)
}

func TestAWakingActorNeverSendsUnderAStalePolicy(t *testing.T) {
	r := parallel(t)
	origin := r.HTTP("busy.test", rig.Text("ok"))
	d := r.Serve()
	r.Apply(rig.Policy("skills", origin.URL), shellTemplate(
		`(while :; do printf "GET / HTTP/1.0\r\nHost: `+origin.Host+`\r\n\r\n" | nc `+strings.Replace(origin.Host, ":", " ", 1)+` >/dev/null; sleep 0.01; done) & true`,
		usesSkills))
	for _, name := range []string{"suspended", "shut-down"} {
		r.Must("create", name, "--from", "sandboxtemplate/coder")
		r.Eventually(name+" is sending", func() bool { return strings.Contains(r.Must("egress", name), "allow") })
	}
	r.Must("suspend", "suspended")
	r.Apply(rig.Policy("skills", "https://other.test"))
	require.Zero(t, d.Stop(syscall.SIGINT).Code)
	sent := len(origin.Requests())

	r.Serve()
	r.Must("fork", "suspended", "fork")
	for _, name := range []string{"suspended", "shut-down", "fork"} {
		denied := len(r.Egress(name, "--denied"))
		r.Must("resume", name)
		r.Eventually(name+" has been refused", func() bool { return len(r.Egress(name, "--denied")) > denied })
	}
	assert.Len(t, origin.Requests(), sent)
}
