package soak_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// gauge is one thing that must not grow by more than its slack.
type gauge struct {
	name         string
	value, slack int
}

// footprint is what the daemon holds.
type footprint []gauge

func (f footprint) String() string {
	var parts []string
	for _, g := range f {
		parts = append(parts, fmt.Sprint(g.value, " ", g.name))
	}
	return strings.Join(parts, ", ")
}

func (f footprint) beyond(before footprint) (grown []string) {
	for i, g := range f {
		if g.value > before[i].value+before[i].slack {
			grown = append(grown, fmt.Sprintf("%s, from %d to %d", g.name, before[i].value, g.value))
		}
	}
	return grown
}

// rest checks every actor for the last time and deletes it and the checkpoints, and measures the daemon with only its templates and stock.
func (s *soak) rest() footprint {
	// A golden build's layer is written for its first actor, so each template gets one, and both measures have every layer.
	for _, template := range templates {
		s.r.Await("sandboxtemplate/"+template, "Ready")
		s.complete(s.createOf(template))
	}
	for _, a := range *s.actors.Load() {
		s.complete(s.resume(a))
		s.complete(s.remove(a))
	}
	for len(s.checkpoints) > 0 {
		s.complete(s.removeCheckpoint(s.checkpoints[0]))
	}
	d := s.daemon.Load()
	// The stock follows recent demand, of which a worker keeps no record for a template with no spares.
	spared := s.newest[1].manifest
	s.r.Apply(strings.Replace(spared, "spares: 1", "spares: 0", 1))
	s.r.Eventually("the stock is empty", func() bool { return d.Stock() == rig.Stock{} })
	s.r.Apply(spared)
	s.r.Eventually("the old revisions are gone and the stock is full", func() bool {
		revisions, err := s.api.List(s.t.Context(), v1alpha1.KindRevision, namespace)
		require.NoError(s.t, err)
		return len(revisions) == len(templates) && d.Stock() == rig.StockOfOneSpare
	})
	s.r.AwaitNoOrphans(d)
	s.r.Eventually("no actor's files are left", func() bool { return len(s.inStateDir("workspaces/actors/*")) == 0 })
	return s.measure()
}

func (s *soak) inStateDir(pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(s.r.StateDir, pattern))
	return paths
}

func (s *soak) measure() footprint {
	d := s.daemon.Load()
	// Reading the metrics makes the garbage that brings on a collection. Pooled buffers outlast two.
	const collections = "go_gc_duration_seconds_count"
	goal := d.Metric(collections) + 3
	s.r.Eventually("the daemon has collected its garbage", func() bool {
		for range 50 {
			d.Metric(collections)
		}
		return d.Metric(collections) >= goal
	})
	s.api.Close()
	d.CloseIdleConnections()

	proc := fmt.Sprint("/proc/", d.Cmd.Process.Pid)
	descriptors := links(proc + "/fd/*")
	// A namespace lives on while a descriptor, a thread or a mount has it.
	namespaces := slices.DeleteFunc(append(links(proc+"/task/*/ns/net"), namespaceLinks(proc+"/fd/*")...), func(link string) bool {
		return slices.Contains(links("/proc/self/ns/net"), link)
	})
	pins := slices.DeleteFunc(s.r.Mounts(), func(line string) bool { return !strings.HasPrefix(line, "nsfs ") })
	records, _ := os.ReadDir(filepath.Join(s.r.StateDir, "records"))
	resident := int(d.Metric("process_resident_memory_bytes")) >> 10
	return footprint{
		{"goroutines", int(d.Metric("go_goroutines")), 2},
		{"descriptors", len(descriptors), 2},
		{"processes", children(proc), 0},
		{"holds on namespaces", len(namespaces) + len(pins), 0},
		{"mounts", len(s.r.Mounts()), 0},
		{"cgroups", len(s.r.Cgroups()), 0},
		{"shared layers", len(s.inStateDir("workspaces/layers/*")), 0},
		{"staged workspaces", len(s.inStateDir("workspaces/staging/*")), 0},
		// Each template's build has two.
		{"log files", len(records), 2 * len(templates)},
		// The next collection is due at twice what the last one kept.
		{"KiB of live heap", int(d.Metric("go_memstats_next_gc_bytes")) / 2 >> 10, 1 << 10},
		{"KiB resident", resident, resident / 2},
	}
}

func links(pattern string) (targets []string) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		if target, err := os.Readlink(path); err == nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// namespaceLinks asks for each descriptor's file system, since a volume and a namespace whose pin is gone both show as "/".
func namespaceLinks(pattern string) (targets []string) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		var fs unix.Statfs_t
		if unix.Statfs(path, &fs) == nil && fs.Type == unix.NSFS_MAGIC {
			targets = append(targets, links(path)...)
		}
	}
	return targets
}

// children includes zombies, and the processes of the sandboxes that this daemon started.
func children(proc string) (count int) {
	lists, _ := filepath.Glob(proc + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list)
		count += len(strings.Fields(string(text)))
	}
	return count
}
