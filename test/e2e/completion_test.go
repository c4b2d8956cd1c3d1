package e2e_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// serveNames starts a daemon with names to complete. Its actors wait for a template, and so need no sandbox.
func serveNames(r *rig.Rig) {
	r.Serve()
	actor := func(metadata string) string {
		return "kind: Actor\nmetadata: {" + metadata + "}\nspec: {sourceRef: {kind: SandboxTemplate, name: missing}}"
	}
	r.Must("apply", "-f", r.File("names.yaml", rig.Manifest(
		actor("name: alpha"), actor("name: beta"), actor("name: gamma, namespace: team"), rig.Policy("tickets", "https://tickets.test"),
		"kind: Checkpoint\nmetadata: {name: before}\nspec: {actorRef: {name: alpha}}",
		"kind: Agent\nmetadata: {name: helper}\nspec: {templateRef: {name: missing}}",
	)))
}

func TestCompletionAsksTheDaemon(t *testing.T) {
	r := parallel(t)
	complete := func(line string) string {
		words := strings.Fields(r.Must(append([]string{"__complete"}, strings.Split(line, " ")...)...))
		return strings.Join(words[:len(words)-1], " ") // The last is for the shell.
	}
	assert.Equal(t, "egresspolicies", complete("get eg"), "kinds need no daemon")
	assert.Empty(t, complete("suspend "))

	serveNames(r)
	for line, want := range map[string]string{
		"get actors ":                   "alpha beta",
		"get Actors/a":                  "Actors/alpha",
		"get actors alpha ":             "",
		"get nonsense/":                 "",
		"get actors -o ":                "json yaml name",
		"describe eg":                   "egresspolicy/",
		"describe egresspolicy/":        "egresspolicy/tickets",
		"wait actor/alpha ":             "",
		"delete actor/alpha actor/":     "actor/beta",
		"delete actors beta ":           "alpha",
		"create new --from ":            "sandboxtemplate/ agent/ checkpoint/",
		"create new --from agent/":      "agent/helper",
		"create new --from actor/":      "",
		"resume -n team ":               "gamma",
		"resume --state-dir /absent ":   "",
		"revert ":                       "alpha beta",
		"revert alpha ":                 "before",
		"create new --from checkpoint/": "checkpoint/before",
		"fork alpha ":                   "",
		"exec -it b":                    "beta",
		"logs ":                         "alpha beta",
		"logs sandboxt":                 "sandboxtemplate/",
		"egress agent/h":                "agent/helper",
		"cp al":                         "alpha:",
		"cp alpha:/file b":              "",
	} {
		assert.Equal(t, want, complete(line), "sluice %s", line)
	}
}

// Each script prints what its shell offers for a line, given the directory that holds the installed completions.
var completionScripts = map[string]string{
	"bash": `. /usr/share/bash-completion/bash_completion
		. "$SHARE/bash-completion/completions/sluice"
		COMP_WORDS=($LINE) COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_CWORD=2
		$(complete -p sluice | sed 's/.*-F \([^ ]*\).*/\1/')
		echo "${COMPREPLY[@]}"`,
	"fish": `set fish_complete_path $SHARE/fish/vendor_completions.d; complete --do-complete $LINE`,
	// zsh completes only on a terminal.
	"zsh": `zmodload zsh/zpty
		zpty shell zsh -f -i
		zpty -w shell 'fpath=($SHARE/zsh/site-functions $fpath); autoload compinit; compinit -u -D; echo $((6 * 7))'
		zpty -r shell screen '*42*'
		zpty -w shell "$LINE"$'\t''--help; exit'
		zpty -r shell`,
}

func assertShellsComplete(t *testing.T, prefix string) {
	r := rig.New(t)
	serveNames(r)
	for shell, script := range completionScripts {
		command := exec.Command(shell, "-c", script)
		command.Env = []string{
			"PATH=" + filepath.Join(prefix, "bin") + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "TERM=xterm",
			"SLUICE_STATE_DIR=" + r.StateDir, "SHARE=" + filepath.Join(prefix, "share"), "LINE=sluice describe egresspolicy/",
		}
		result := r.Launch(command).Wait()
		assert.Contains(t, result.Stdout, "tickets", "%s: %s", shell, result.Stderr)
	}
}
