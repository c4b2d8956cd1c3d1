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

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/journal"
	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/internal/logarchive"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

const (
	// outputBytes is what one actor's output may take on disk.
	outputBytes          = 16 << 20
	outputBytesPerSecond = 4 << 20
	// The output of an id is in ID@output. No id holds the separator.
	outputSuffix = "@output"
)

// recordStore keeps actors' output and audit logs, which outlast their sandboxes and the worker.
type recordStore struct {
	dir   string
	log   *slog.Logger
	audit *auditlog.Store

	mu   sync.Mutex
	open map[string]*records
}

func newRecordStore(config Config) *recordStore {
	return &recordStore{
		dir: config.RecordsDir, log: config.Host.Logger, open: map[string]*records{},
		audit: auditlog.Open(config.RecordsDir, config.Audit, config.Host.Logger, config.Metrics),
	}
}

// records are one id's. They stay open while a sandbox or a reader uses them.
type records struct {
	output *journal.Journal
	// outputRate makes a container that floods its log wait, since the work of storing it is not in its cgroup.
	outputRate *rate.Limiter
	// outputLost reports the first failure to store output.
	outputLost func(error)

	audit        *auditlog.Log
	releaseAudit func()
	users        int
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
		r = &records{
			output:     journal.Open(filepath.Join(s.dir, id+outputSuffix), outputBytes),
			outputRate: rate.NewLimiter(outputBytesPerSecond, outputBytes),
			outputLost: func(err error) {
				once.Do(func() { s.log.Error("output is being lost", "actor", id, "error", err) })
			},
		}
		r.audit, r.releaseAudit = s.audit.Acquire(id)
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
		r.releaseAudit()
		delete(s.open, id)
	}
}

// purge deletes an id's output and starts the retention of its audit log. owner may be nil.
func (s *recordStore) purge(id string, owner *workerv1.Owner) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close(id)
	// The output goes first, since a full disk may need its room.
	if err := journal.Remove(filepath.Join(s.dir, id+outputSuffix)); err != nil {
		return fmt.Errorf("delete the output of %s: %w", id, err)
	}
	return s.audit.Retire(id, ownerOf(owner))
}

// ids lists the ids that have records and have not been purged, some more than once.
func (s *recordStore) ids() ([]string, error) {
	ids, auditErr := s.audit.IDs()
	files, err := os.ReadDir(s.dir)
	for _, file := range files {
		if id, _, ok := strings.Cut(file.Name(), outputSuffix); ok {
			ids = append(ids, id)
		}
	}
	return ids, errors.Join(auditErr, err)
}

func (r *records) addOutput(o actor.Output) {
	line, err := json.Marshal(outputLine{time.Now().UTC(), o.Container, o.Stderr, o.Data})
	if err == nil {
		_, err = r.output.Append(append(line, '\n'))
	}
	if err != nil {
		r.outputLost(err)
	}
	// Each piece counts for at least what a write costs. Small ones gather in the stream during the wait.
	time.Sleep(r.outputRate.ReserveN(time.Now(), max(len(o.Data), 1024)).Delay())
}

// Logs implements workerv1.WorkerServer.
func (w *Worker) Logs(req *workerv1.LogsRequest, stream grpc.ServerStreamingServer[workerv1.LogEntry]) error {
	if err := validateID(req.GetId()); err != nil {
		return invalid(err)
	}
	send := func(text []byte) error {
		var line outputLine
		if json.Unmarshal(text, &line) != nil {
			return nil //nolint:nilerr // A crash cut this line short.
		}
		return stream.Send(&workerv1.LogEntry{
			Time: timestamppb.New(line.Time), Container: line.Container, Stderr: line.Stderr, Data: line.Data,
		})
	}
	if req.GetArchive() != nil {
		return w.readArchive(req.GetArchive(), func(copies logarchive.Reader) error { return copies.Output(stream.Context(), req.GetId(), send) })
	}
	records, release := w.records.acquire(req.GetId())
	defer release()
	return rpcError(records.output.Read(stream.Context(), req.GetFollow(), send), codes.Internal)
}
