package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAUsageErrorNamesTheWholeCommand(t *testing.T) {
	for want, args := range map[string][]string{
		"usage: sluice fork NAME":     {"fork"},
		"usage: sluice roots rotate ": {"roots", "rotate", "gateway", "control"},
		"usage: sluice node install":  {"node", "install", "more"},
	} {
		root := newRootCommand()
		root.SetArgs(args)
		assert.ErrorContains(t, root.Execute(), want)
	}
}

// The state directory has no daemon, so a command that got as far as a call would fail in other words.
func TestASelectorThatCouldMatchMoreThanWasMeantIsRefused(t *testing.T) {
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{"delete", "actors", "-l", ""}, "it is empty"},
		{[]string{"delete", "actors", "-l", " "}, "it is empty"},
		{[]string{"delete", "actors", "-l", "team=a", "-l", ""}, "it is empty"},
		{[]string{"delete", "actors"}, "is not KIND/NAME"},
		{[]string{"delete", "-l", "team=a"}, "in one way"},
		{[]string{"delete", "actor/a1", "-l", "team=a"}, "in one way"},
		{[]string{"delete", "actor", "a1", "-l", "team=a"}, "in one way"},
		{[]string{"delete", "-f", "all.yaml", "-l", "team=a"}, "in one way"},
		{[]string{"suspend", "a1", "-l", "team=a"}, "usage: "},
		{[]string{"resume"}, "usage: "},
	} {
		root := newRootCommand()
		root.SetArgs(append(test.args, "--state-dir", t.TempDir()))
		assert.ErrorContains(t, root.Execute(), test.want, "%q", test.args)
	}
}
