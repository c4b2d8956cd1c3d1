package e2e_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// holds reports whether content has the value, plain or anywhere inside base64 text.
func holds(content []byte, value string) bool {
	forms := []string{value}
	for shift := range 3 {
		whole := value[shift:]
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(whole[:len(whole)/3*3])))
	}
	return slices.ContainsFunc(forms, func(form string) bool { return bytes.Contains(content, []byte(form)) })
}

// stateFilesWith returns the files below the state directory that hold any of the values.
func stateFilesWith(t *testing.T, r *rig.Rig, values ...string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(r.StateDir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := readSkippingHoles(filepath.Join(r.StateDir, name))
		if slices.ContainsFunc(values, func(value string) bool { return holds(content, value) }) {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func TestACredentialReachesItsOriginAndNothingElse(t *testing.T) {
	r := parallel(t)
	first, second := rand.Text(), rand.Text()
	origin := r.HTTPS("api.test", rig.Text("welcome"))
	late := r.HTTPS("late.test", rig.Text("welcome"))
	d := r.Serve("--log-level", "debug")
	// sent has the actor log in by itself, and returns what the origin got.
	sent := func(host string) []string {
		t.Helper()
		body, ok := d.Fetch("a1", "https://actor:guess@"+host)
		require.True(t, ok, body)
		requests := origin.Requests()
		if host == late.Host {
			requests = late.Requests()
		}
		return requests[len(requests)-1].Header.Values("Authorization")
	}

	r.Apply(rig.Secret("keys", "token: "+first), rig.Policy("skills", withBearer(origin.URL), late.URL),
		rig.Template("coder", fetching(origin.URL), usesSkills, "spares: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	assert.Equal(t, "Bearer "+first, origin.Requests()[0].Header.Get("Authorization"), "the golden boot has the credential")
	assert.Equal(t, []string{"Bearer " + first}, sent(origin.Host))
	assert.Equal(t, []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("actor:guess"))}, sent(late.Host))

	r.Apply(rig.Secret("keys", "token: "+second))
	assert.Equal(t, []string{"Bearer " + second}, sent(origin.Host))

	r.Must("delete", "--wait", "secret/keys")
	before := len(origin.Requests())
	body, _ := d.Fetch("a1", origin.URL)
	assert.Contains(t, body, "503 Service Unavailable")
	assert.Contains(t, body, "CredentialUnavailable")
	assert.Len(t, origin.Requests(), before, "a request left without its credential")

	r.Must("suspend", "a1")
	r.Apply(rig.Secret("keys", "token: "+second), rig.Policy("skills", withBearer(origin.URL),
		`{origin: "`+late.URL+`", authentication: {header: Authorization, basicUser: robot, secretKeyRef: {name: keys, key: token}}}`))
	basic := sent(late.Host)
	assert.Equal(t, []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("robot:"+second))}, basic, "on a snapshot older than the grant")
	require.True(t, holds([]byte(basic[0]), second), "the search must see through base64")
	assert.Equal(t, []string{"Bearer " + second}, sent(origin.Host))
	assert.Equal(t, 2, r.Status("actor/a1").Activations, "only the suspension restarted the actor")

	shown := map[string]string{
		"the sandbox": r.Must("exec", "a1", "--", "sh", "-c",
			`cat /proc/[0-9]*/environ /proc/1/cmdline; find /etc /run /tmp /dev/shm -type f -exec cat {} +`),
	}
	require.Contains(t, shown["the sandbox"], "SSL_CERT_FILE=")
	commands := []string{
		"get secrets", "get secrets -o json", "get secret/keys -o yaml", "get egresspolicies -o yaml", "get sandboxtemplates -o yaml",
		"get revisions -o yaml", "get actors -o yaml", "describe secret/keys", "describe egresspolicy/skills",
		"describe sandboxtemplate/coder", "describe actor/a1", "logs a1", "logs sandboxtemplate/coder", "egress a1", "egress a1 -o json",
		"egress sandboxtemplate/coder -o json", "explain a1 " + origin.URL, "explain a1 -o json " + late.URL,
	}
	for _, command := range commands {
		shown[command] = r.Must(strings.Fields(command)...)
	}
	shown["the metrics"] = monitored(t, d, "/metrics")
	boot := d.State("a1", "/").Boot
	require.Zero(t, d.Stop(interrupt).Code, "which suspends the actor, with all that it has seen")
	shown["the daemon's log"] = d.Output()

	for where, text := range shown {
		assert.False(t, holds([]byte(text), first) || holds([]byte(text), second), "a Secret's value is in %s", where)
	}
	assert.Equal(t, []string{"store.db"}, stateFilesWith(t, r, first, second), "only the store of Secrets may hold a value")
	assert.GreaterOrEqual(t, len(stateFilesWith(t, r, boot)), 2, "the search must see into the memory of both snapshots")
}
