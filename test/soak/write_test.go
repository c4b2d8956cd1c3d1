package soak_test

import (
	"context"
	"fmt"
	"net/url"
	"strings"

	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/filetree"
)

// rescueFile is where a failed actor gets a write, which can be repeated.
const rescueFile = workDir + "/rescued"

// write makes several changes. The last is a write, so that they never cancel out: whether an actor that changed a file
// back has changed it is not promised.
func (s *soak) write(a *actor) operation {
	if a.failed {
		return s.change(a, drawWrite(s.details, rescueFile))
	}
	var changes []filetree.Change
	img, then := a.saved.edition.image, a.files
	for range 2 + s.details.IntN(14) {
		c := drawChange(s.details, then.over(img))
		changes, then = append(changes, c), then.with(c, img)
	}
	return s.change(a, append(changes, drawWrite(s.details, workDir+"/last"))...)
}

// change has the workload make changes or, in a failed actor, a command.
func (s *soak) change(a *actor, changes ...filetree.Change) operation {
	encoded, listing := filetree.Encode(changes...), ""
	return operation{inPhase("write", a), a.name + " " + summary(changes), func(ctx context.Context, _ bool) (err error) {
		if a.failed {
			listing, err = s.exec(ctx, a, "/workload", "-change", encoded, "-list", workDir)
		} else {
			_, err = s.ask(a, "/change?changes="+url.QueryEscape(encoded))
		}
		return err
	}, func() error {
		for _, c := range changes {
			a.files = a.files.with(c, a.saved.edition.image)
		}
		if !a.failed {
			return s.use(a)
		}
		s.compareFiles(a, listing)
		return nil
	}}
}

func summary(changes []filetree.Change) string {
	var parts []string
	for _, c := range changes {
		parts = append(parts, strings.Join(strings.Fields(string(c.Action)+" "+c.From+" "+c.Path), " "))
	}
	return strings.ReplaceAll(strings.Join(parts, ", "), workDir+"/", "")
}

func (s *soak) exec(ctx context.Context, a *actor, command ...string) (string, error) {
	p, err := s.api.Exec(ctx, namespace, a.name, &workerv1.ExecRequest_Start{Command: command})
	if err != nil {
		return "", err
	}
	p.CloseStdin()
	var output strings.Builder
	exit, err := p.Wait(&output, &output)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%q exited with code %d: %s", command, exit.Code, &output)
	}
	return output.String(), err
}
