package e2e_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestHabitsFromOtherToolsWorkOrAreCorrected(t *testing.T) {
	r := parallel(t)
	serveNames(r)
	for line, want := range map[string]string{
		"get templates":           "no sandboxtemplates found",
		"get policy/tickets":      "tickets",
		"describe alpha":          "SandboxTemplate",
		"describe actors":         "is not KIND/NAME",
		"ps":                      "sluice ps NAME",
		"start":                   "\tserve\n",
		"rm":                      "\tdelete\n",
		"run alpine ls -l":        "put -- before the command",
		"exec alpha ls --all":     "put -- before the command",
		"run --rm alpine":         "unknown flag: --rm: see `sluice run --help`",
		"logs helper":             "did you mean agent/helper?",
		"egress helper":           "did you mean agent/helper?",
		"run absent.test/image:1": "lookup absent.test: no such host",
	} {
		result := r.Try(strings.Fields(line)...)
		assert.Contains(t, result.Stdout+result.Stderr, want, "sluice %s", line)
	}
	for manifest, want := range map[string]string{
		rig.Example(t, "pod/pod.yaml"):                  "with kubectl",
		"apiVersion:\u00a0v1\nkind: Secret\n":           "no-break space",
		"apiVersion: v1\nkind:\u00a0Secret\ndata: {}\n": "no-break space",
	} {
		assert.Contains(t, r.Try("apply", "-f", r.File("pasted.yaml", manifest)).Stderr, want)
	}
}
