package guest

import (
	"bufio"
	"context"
	"net"
	"strconv"
	"strings"
	"time"
)

// Activity is that of the processes which Spawn has started beside the workload, and of all their descendants.
type Activity struct {
	// CPU is what the living ones have used, with the children that they have waited for. It falls when one ends.
	CPU time.Duration
	// Runnable means that one is running, or is waiting for a processor.
	Runnable bool
}

const (
	// maxTasks is more than a sandbox can have.
	maxTasks = 16384
	// tick is the unit of the times in /proc.
	tick = 10 * time.Millisecond
)

// task is the part of /proc/PID/stat that is used.
type task struct {
	parent, session uint32
	Activity
}

// parseStat returns 0 for a line that it cannot read.
func parseStat(line string) (pid uint32, t task) {
	// The name, in brackets, may hold anything.
	first, _, _ := strings.Cut(line, " ")
	fields := strings.Fields(line[strings.LastIndex(line, ")")+1:])
	if len(fields) < 15 {
		return 0, task{}
	}
	number := func(text string) uint32 {
		value, _ := strconv.ParseUint(text, 10, 32)
		return uint32(value)
	}
	t = task{parent: number(fields[1]), session: number(fields[3]), Activity: Activity{Runnable: fields[0] == "R"}}
	for _, ticks := range fields[11:15] {
		t.CPU += time.Duration(number(ticks)) * tick
	}
	return number(first), t
}

// activityOf adds up what descends from the init, but for the workload's session and its descendants. A daemon that has left
// both its parent and its session cannot be traced to either, and counts.
func activityOf(tasks map[uint32]task, family wireFamily) (sum Activity) {
	children := map[uint32][]uint32{}
	for pid, t := range tasks {
		if pid != family.Init && (family.Workload == 0 || t.session != family.Workload) {
			children[t.parent] = append(children[t.parent], pid)
		}
	}
	// Each task has one parent and the init is nobody's child, so no cycle can be reached.
	for pending := children[family.Init]; len(pending) > 0; {
		pid := pending[len(pending)-1]
		pending = append(pending[:len(pending)-1], children[pid]...)
		sum.CPU, sum.Runnable = sum.CPU+tasks[pid].CPU, sum.Runnable || tasks[pid].Runnable
	}
	return sum
}

// Activity is zero until Spawn has started a listed process.
func (c Client) Activity(ctx context.Context) (sum Activity, err error) {
	tasks := map[uint32]task{}
	err = c.ask(ctx, typeStatistics, nil, func(conn net.Conn) error {
		body, err := readAll(bufio.NewReader(conn), typeStatLine, typeFamily, maxTasks, func(line []byte) error {
			if pid, t := parseStat(string(line)); pid != 0 {
				tasks[pid] = t
			}
			return nil
		})
		if err != nil {
			return err
		}
		family, _, err := decode[wireFamily](body)
		sum = activityOf(tasks, family)
		return err
	})
	return sum, err
}
