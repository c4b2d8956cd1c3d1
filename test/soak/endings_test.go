package soak_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

const outOfMemory = "out of memory"

func (s *soak) exit(a *actor) operation {
	path := fmt.Sprint("/exit?code=", s.details.IntN(3))
	return s.end("exit", a, func() { _, _ = s.ask(a, path) }) // The workload does not live to answer.
}

func (s *soak) exhaustMemory(a *actor) operation {
	return s.end(outOfMemory, a, func() { _, _ = s.ask(a, fmt.Sprint("/fill?mib=", 4*memoryMiB)) }) // Nor does it here.
}

func (s *soak) killGVisor(a *actor) operation {
	require.NoError(s.t, s.count(a))
	sentry := s.sentryOf(a)
	return s.end("kill gVisor", a, func() { _ = sentry.Signal(syscall.SIGKILL) }) // It is gone already if this is a repeat.
}

// end has an actor fail, which stays so until another operation starts it.
func (s *soak) end(kind string, a *actor, cause func()) operation {
	a.pause()
	return operation{kind, a.name, func(ctx context.Context, _ bool) error {
		cause()
		_, err := s.await(ctx, a, func(stored *v1alpha1.Actor) bool { return stored.Status.Phase == v1alpha1.ActorFailed })
		return err
	}, func() error {
		a.failed = true
		message := meta.FindStatusCondition(s.stored(a).Status.Conditions, v1alpha1.ConditionReady).Message
		assert.Equal(s.t, kind == outOfMemory, strings.Contains(message, outOfMemory), message)
		return nil
	}}
}

func (s *soak) await(ctx context.Context, a *actor, reached func(*v1alpha1.Actor) bool) (*v1alpha1.Actor, error) {
	var status v1alpha1.ActorStatus
	for ; ; time.Sleep(10 * time.Millisecond) {
		stored, err := s.get(ctx, a)
		if err != nil {
			return nil, fmt.Errorf("%w, with the status %+v", err, status)
		}
		if status = stored.Status; reached(stored) {
			return stored, nil
		}
	}
}

// sentryOf returns the gVisor kernel of a running actor.
func (s *soak) sentryOf(a *actor) *os.Process {
	records, _ := filepath.Glob(filepath.Join(s.r.StateDir, "sandboxes", "*", "*", "actor.json"))
	for _, path := range records {
		var record struct{ Name string }
		// Other sandboxes come and go.
		if text, err := os.ReadFile(path); err != nil || json.Unmarshal(text, &record) != nil || record.Name != a.name {
			continue
		}
		for _, pid := range s.r.Processes("runsc-sandbox") {
			if args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.Contains(string(args), filepath.Dir(filepath.Dir(path))+"/") {
				process, err := os.FindProcess(pid)
				require.NoError(s.t, err)
				return process
			}
		}
	}
	require.FailNow(s.t, a.name+" has no sandbox")
	return nil
}
