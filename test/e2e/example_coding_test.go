package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/provider"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

var stillRunning = regexp.MustCompile(`Process running with session ID (\d+)`)

// directCodex plays a model that has Codex run commands one after the other, waits for each, and then answers.
func directCodex(t *testing.T, answer string, commands ...string) func(provider.Request) provider.Reply {
	var started atomic.Int32
	return func(req provider.Request) provider.Reply {
		if req.Method != http.MethodPost {
			return provider.Reply{}
		}
		var turn struct {
			Input []struct{ Output json.RawMessage }
		}
		assert.NoError(t, json.Unmarshal(req.Body, &turn))
		call := func(tool, arguments string) provider.Reply {
			return provider.Reply{ToolCalls: []provider.ToolCall{{ID: "call-" + itoa(len(turn.Input)), Name: tool, Arguments: arguments}}}
		}
		var lastOutput []byte
		for _, item := range turn.Input {
			if item.Output != nil {
				lastOutput = item.Output
			}
		}
		if session := stillRunning.FindSubmatch(lastOutput); session != nil {
			return call("write_stdin", fmt.Sprintf(`{"session_id": %s, "chars": ""}`, session[1]))
		}
		if n := int(started.Add(1)); n <= len(commands) {
			return call("exec_command", fmt.Sprintf(`{"cmd": %q, "yield_time_ms": 250}`, commands[n-1]))
		}
		return provider.Reply{Text: answer}
	}
}

func TestTheCodingAgentExample(t *testing.T) {
	r := parallel(t)
	const modelKey, gitToken = "real-model-key", "real-git-token"
	packages := http.NewServeMux()
	servePackages(t, packages)
	npm := r.HTTPS("npm.test", packages.ServeHTTP)
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "robot", Password: gitToken})
	git.Commit(t, "team/app.git", ociimage.File{Name: "package.json", Content: "{}"}, ociimage.File{Name: "main.js", Content: "\n"})
	git.Commit(t, "team/other.git", ociimage.File{Name: "README", Content: "not for this agent"})
	model := &provider.Provider{Key: modelKey, Respond: directCodex(t, "The greeting is pushed.",
		"git clone "+git.RepoURL("team/app.git"),
		"cd app && npm install @team/greeting",
		`cd app && echo 'require("@team/greeting")' >main.js && node main.js`,
		"cd app && git commit -am Greet && git push",
		"env; git clone "+git.RepoURL("team/other.git"),
	)}
	llm := r.HTTPS("llm.test", model.ServeHTTP)

	r.Serve()
	r.Must("apply", "-f", r.File("agent.yaml", rig.Example(t, "coding-agent/agent.yaml",
		"docker-archive:image.tar", "dir:"+rig.ExampleRootFS(t, "coding-agent"),
		"https://llm.example.com", llm.URL, "https://git.example.com", git.URL,
		`"https://npm.example.com"`, `"`+npm.URL+`/npm/"`, "https://npm.example.com", npm.URL,
		"replace-with-the-model-key", modelKey, "replace-with-the-git-token", gitToken)))
	r.Must("create", "task-1", "--from", "agent/coder")

	result := r.Try("exec", "task-1", "--", "/app/solve", "Make the app greet")
	require.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stdout, "The greeting is pushed.")

	assert.Equal(t, `require("@team/greeting")`, git.Git(t, "team/app.git", "", "show", "main:main.js"), result.Stderr)
	assert.Contains(t, git.Git(t, "team/app.git", "", "show", "main:package.json"), "@team/greeting")
	requests := model.Requests()
	transcript := string(requests[len(requests)-1].Body)
	for _, seen := range []string{"Make the app greet", "hello from npm", "OPENAI_API_KEY=sluice-placeholder", "error: 403"} {
		assert.Contains(t, transcript, seen)
	}
	assert.NotRegexp(t, modelKey+"|"+gitToken, transcript)
	for _, record := range r.Egress("task-1", "--denied") {
		assert.Contains(t, record.Path, "/team/other.git/", "%+v", record)
	}
}
