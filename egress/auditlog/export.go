package auditlog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/egress/audit"
)

// Stored is one of a store's logs.
type Stored struct {
	// ID is empty once the owner has been deleted, and Deleted is zero until then.
	ID      string
	Deleted time.Time
	// Dir holds the log's files, which change when it does.
	Dir  string
	name string
}

// All returns every log, retained ones included.
func (s *Store) All() (all []Stored, err error) {
	live, liveErr := s.names(".")
	for _, name := range live {
		if id, ok := strings.CutSuffix(name, logSuffix); ok {
			all = append(all, Stored{ID: id, Dir: filepath.Join(s.dir, name), name: name})
		}
	}
	retained, retainedErr := s.names(retainedDir)
	for _, name := range retained {
		if deleted, _, ok := parseRetained(name); ok && time.Since(deleted) < s.retention {
			all = append(all, Stored{Deleted: deleted, Dir: filepath.Join(s.dir, name), name: name})
		}
	}
	return all, errors.Join(liveErr, retainedErr)
}

// Export is Log.Read that also says whose the log is, and since when. The owner is zero if the log has been retired or
// removed since All.
func (s *Store) Export(ctx context.Context, stored Stored, each func(line []byte) error) (owner Owner, created time.Time, err error) {
	l, release := s.acquire(stored.name)
	defer release()
	l.mu.Lock()
	owner, created = l.state.Owner, l.state.Created
	l.mu.Unlock()
	return owner, created, l.Read(ctx, false, each)
}

// Condense returns, of the lines of an exported log, the gaps, the calls into the actor and those that firsts takes, and one
// more gap that counts the rest. It reports false if it would drop nothing.
func Condense(lines [][]byte, firsts *Firsts) (kept [][]byte, changed bool) {
	var dropped span
	var last time.Time
	for _, line := range lines {
		var r audit.Record
		if json.Unmarshal(line, &r) != nil {
			continue
		}
		last = r.Time
		if r.Verdict == audit.Gap || r.Requester != "" || firsts.Take(r) {
			kept = append(kept, line)
			continue
		}
		s := spanOf(r)
		s.Count += r.Omitted
		dropped.add(s)
	}
	if dropped.Count == 0 {
		return lines, false
	}
	dropped.Until = last
	return append(kept, bytes.TrimSpace(encode(gapRecord(dropped, audit.Rotated, "an earlier worker's records made room for newer ones")))), true
}
