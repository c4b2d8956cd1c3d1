package e2e_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/test/fixture/gitserver"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/provider"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// runsCommand has the model call Codex's shell tool, and wait as long as that lets it.
func runsCommand(t *testing.T, id, command string) provider.Reply {
	arguments, err := json.Marshal(struct {
		Command string `json:"cmd"`
		Wait    int    `json:"yield_time_ms"`
	}{command, 30_000})
	require.NoError(t, err)
	return provider.Reply{ToolCalls: []provider.ToolCall{{ID: id, Name: "exec_command", Arguments: string(arguments)}}}
}

func TestTheCodingAgentExample(t *testing.T) {
	r := parallel(t)
	const modelKey, gitToken = "real-model-key", "real-git-token"
	model := provider.New(modelKey)
	llm := r.HTTPS("llm.test", model.ServeHTTP)
	packages := http.NewServeMux()
	servePackages(t, packages)
	npm := r.HTTPS("npm.test", packages.ServeHTTP)
	git := gitserver.Start(t, gitserver.Options{Options: r.TLS("git.test"), Username: "robot", Password: gitToken})
	git.Commit(t, "team/app.git", ociimage.File{Name: "package.json", Content: "{}"}, ociimage.File{Name: "main.js", Content: "\n"})
	git.Commit(t, "team/other.git", ociimage.File{Name: "README", Content: "not for this agent"})

	r.Serve()
	r.Must("apply", "-f", r.File("agent.yaml", rig.Example(t, "coding-agent/agent.yaml",
		"docker-archive:image.tar", "dir:"+rig.ExampleRootFS(t, "coding-agent"),
		"https://llm.example.com", llm.URL, "https://git.example.com", git.URL,
		`"https://npm.example.com"`, `"`+npm.URL+`/npm/"`, "https://npm.example.com", npm.URL,
		"replace-with-the-model-key", modelKey, "replace-with-the-git-token", gitToken)))
	r.Must("create", "task-1", "--from", "agent/coder")

	model.Script(
		runsCommand(t, "clone", "git clone "+git.RepoURL("team/app.git")),
		runsCommand(t, "install", "cd app && npm install @team/greeting"),
		runsCommand(t, "edit", `cd app && echo 'require("@team/greeting")' >main.js && node main.js`),
		runsCommand(t, "push", "cd app && git commit -am Greet && git push"),
		runsCommand(t, "stray", "env; git clone "+git.RepoURL("team/other.git")),
		provider.Reply{Text: "The greeting is pushed."},
	)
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
