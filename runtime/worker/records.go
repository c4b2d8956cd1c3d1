package worker

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/journal"
	"github.com/sluice-dev/sluice/runtime/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// What one actor's records may take on disk.
const (
	outputBytes = 16 << 20
	egressBytes = 16 << 20
)

const outputBytesPerSecond = 4 << 20

// The files of an id are ID@output and ID@egress. No id holds the separator.
const (
	outputSuffix = "@output"
	egressSuffix = "@egress"
)

// recordStore keeps actors' output and audit records, which outlast their sandboxes and the worker.
type recordStore struct {
	dir string
	log *slog.Logger

	mu   sync.Mutex
	open map[string]*records
}

// records are one id's. They stay open while a sandbox or a reader uses them.
type records struct {
	output, egress *journal.Journal
	// outputRate makes a container that floods its log wait, since the work of storing it is not in its cgroup.
	outputRate *rate.Limiter
	users      int
}

// outputLine is how a piece of output is stored.
type outputLine struct {
	Time      time.Time `json:"time"`
	Container string    `json:"container"`
	Stderr    bool      `json:"stderr,omitempty"`
	Data      []byte    `json:"data"`
}

func (s *recordStore) acquire(id string) (r *records, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r = s.open[id]; r == nil {
		var once sync.Once
		failed := func(err error) {
			once.Do(func() { s.log.Error("records are being lost", "actor", id, "error", err) })
		}
		r = &records{
			output:     journal.Open(filepath.Join(s.dir, id+outputSuffix), outputBytes, failed),
			egress:     journal.Open(filepath.Join(s.dir, id+egressSuffix), egressBytes, failed),
			outputRate: rate.NewLimiter(outputBytesPerSecond, outputBytes),
		}
		s.open[id] = r
	}
	r.users++
	return r, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if r.users--; r.users == 0 && s.open[id] == r {
			s.close(id)
		}
	}
}

// close needs the lock.
func (s *recordStore) close(id string) {
	if r := s.open[id]; r != nil {
		r.output.Close()
		r.egress.Close()
		delete(s.open, id)
	}
}

func (s *recordStore) purge(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close(id)
	path := filepath.Join(s.dir, id)
	if err := errors.Join(journal.Remove(path+outputSuffix), journal.Remove(path+egressSuffix)); err != nil {
		return fmt.Errorf("delete the records of %s: %w", id, err)
	}
	return nil
}

// ids lists the ids that have files, some more than once.
func (s *recordStore) ids() ([]string, error) {
	files, err := os.ReadDir(s.dir)
	var ids []string
	for _, file := range files {
		if id, _, ok := strings.Cut(file.Name(), "@"); ok {
			ids = append(ids, id)
		}
	}
	return ids, err
}

func (r *records) addOutput(o actor.Output) {
	if line, err := json.Marshal(outputLine{time.Now().UTC(), o.Container, o.Stderr, o.Data}); err == nil {
		r.output.Append(line)
		// What has left the container's stream is nowhere else, and would go with a killed daemon.
		r.output.Flush()
	}
	// Each piece counts for at least what a write costs. Small ones gather in the stream during the wait.
	time.Sleep(r.outputRate.ReserveN(time.Now(), max(len(o.Data), 1024)).Delay())
}

func (r *records) addEgress(record audit.Record) {
	if line, err := json.Marshal(record); err == nil {
		r.egress.Append(line)
	}
}

// Logs implements workerv1.WorkerServer.
func (w *Worker) Logs(req *workerv1.LogsRequest, stream grpc.ServerStreamingServer[workerv1.LogEntry]) error {
	if err := validateID(req.GetId()); err != nil {
		return invalid(err)
	}
	records, release := w.records.acquire(req.GetId())
	defer release()
	return rpcError(records.output.Read(stream.Context(), req.GetFollow(), func(text []byte) error {
		var line outputLine
		if json.Unmarshal(text, &line) != nil {
			return nil //nolint:nilerr // A crash cut this line short.
		}
		return stream.Send(&workerv1.LogEntry{
			Time: timestamppb.New(line.Time), Container: line.Container, Stderr: line.Stderr, Data: line.Data,
		})
	}), codes.Internal)
}

// Egress implements workerv1.WorkerServer.
func (w *Worker) Egress(req *workerv1.EgressRequest, stream grpc.ServerStreamingServer[workerv1.EgressRecord]) error {
	if err := validateID(req.GetId()); err != nil {
		return invalid(err)
	}
	records, release := w.records.acquire(req.GetId())
	defer release()
	return rpcError(records.egress.Read(stream.Context(), req.GetFollow(), func(line []byte) error {
		if !json.Valid(line) {
			return nil
		}
		return stream.Send(&workerv1.EgressRecord{Json: line})
	}), codes.Internal)
}
