package auditlog

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/internal/journal"
)

// A retained log is the directory retained/DELETED@KEY, with the time in Unix nanoseconds and a hash of the owner's name.
// So one rename retires a log, even on a full disk, and finding or expiring one opens no other.
const retainedDir = "retained"

const (
	// maxSleep bounds how late a log is removed after the clock has been set or the machine has slept.
	maxSleep   = time.Hour
	retryDelay = 5 * time.Second
)

// ErrNoLog means that the store has no log of an owner.
var ErrNoLog = errors.New("no audit log")

func (o Owner) key() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", o.Namespace, o.Kind, o.Name))
	return fmt.Sprintf("%x", sum[:12])
}

// parseRetained reports false for a name that the store did not choose.
func parseRetained(name string) (deleted time.Time, key string, ok bool) {
	stamp, key, ok := strings.Cut(filepath.Base(name), "@")
	nanoseconds, err := strconv.ParseInt(stamp, 10, 64)
	return time.Unix(0, nanoseconds).UTC(), key, ok && err == nil
}

// Retire starts the retention of an id's log and ends its followers. The id then has no log. owner, which may be zero,
// names a log that was stored without one. Retiring what is gone succeeds.
func (s *Store) Retire(id string, owner Owner) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := os.Stat(filepath.Join(s.dir, id+logSuffix)); errors.Is(err, fs.ErrNotExist) && s.open[id+logSuffix] == nil &&
		!journal.Open(filepath.Join(s.dir, id+flatSuffix), 0).Exists() {
		return nil
	}
	l := s.load(id + logSuffix)
	defer s.unload(l)
	l.sync()
	l.mu.Lock()
	defer l.mu.Unlock()

	flat := l.journals[flatPart]
	if flat.Exists() {
		if l.state.Owner == (Owner{}) {
			l.state.Owner, l.unsaved = owner, true
		}
		if err := errors.Join(os.MkdirAll(l.dir(), 0o700), flat.Move(filepath.Join(l.dir(), partFiles[flatPart]))); err != nil {
			return fmt.Errorf("retain the audit log of %s: %w", id, err)
		}
		_ = l.save() // The store keeps a log that is unsaved in memory, and tries again.
	}
	name := filepath.Join(retainedDir, fmt.Sprintf("%d@%s", time.Now().UnixNano(), l.state.Owner.key()))
	_, err := os.Stat(l.dir())
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Join(s.dir, retainedDir), 0o700), os.Rename(l.dir(), filepath.Join(s.dir, name)))
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return fmt.Errorf("retain the audit log of %s: %w", id, err)
	}
	delete(s.open, l.name)
	l.name, l.retired, s.open[name] = name, true, l
	for p, j := range l.journals {
		j.SetPath(filepath.Join(l.dir(), partFiles[p]))
	}
	l.notify()
	s.wakeUpkeep()
	return nil
}

// Entry describes a log.
type Entry struct {
	UID string
	// Created is zero where it is not known, and Deleted and Expires are zero until the owner is deleted.
	Created, Deleted, Expires time.Time
	name                      string
}

// List returns the logs of the objects that have had the owner's name, oldest first. With a UID, it returns only that
// object's. A pod has a log for each of its sandboxes.
func (s *Store) List(owner Owner) ([]Entry, error) {
	// In this order, a log that is retired meanwhile is not missed.
	live, liveErr := s.names(".")
	var entries []Entry
	add := func(entry Entry) {
		found := s.stateOf(entry.name)
		entry.UID, entry.Created = found.Owner.UID, found.Created
		if found.Owner == (Owner{owner.Namespace, owner.Kind, owner.Name, cmp.Or(owner.UID, entry.UID)}) {
			entries = append(entries, entry)
		}
	}
	for _, name := range live {
		if strings.HasSuffix(name, logSuffix) {
			add(Entry{name: name})
		}
	}
	retained, retainedErr := s.names(retainedDir)
	wanted := owner.key()
	for _, name := range retained {
		deleted, key, ok := parseRetained(name)
		if expires := deleted.Add(s.retention); ok && key == wanted && time.Now().Before(expires) {
			add(Entry{name: name, Deleted: deleted, Expires: expires})
		}
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Created.Compare(b.Created) })
	return entries, errors.Join(liveErr, retainedErr)
}

func (s *Store) stateOf(name string) state {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.load(name)
	defer s.unload(l)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// ReadOwner is Log.Read for the logs of one object, deleted or not. With no UID that is the newest with the name.
func (s *Store) ReadOwner(ctx context.Context, owner Owner, follow bool, each func(line []byte) error) error {
	entries, err := s.List(owner)
	if err != nil {
		return err
	}
	if len(entries) == 0 {
		return fmt.Errorf("%w of %s/%s in the namespace %s", ErrNoLog, strings.ToLower(owner.Kind), owner.Name, owner.Namespace)
	}
	newest := entries[len(entries)-1]
	for _, entry := range entries {
		if entry.UID == newest.UID && err == nil {
			l, release := s.acquire(entry.name)
			err = l.Read(ctx, follow && entry.name == newest.name, each)
			release()
		}
	}
	return err
}

func (s *Store) wakeUpkeep() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

// keepUp removes the logs whose retention has ended, and saves those that a full disk has kept in memory.
func (s *Store) keepUp() {
	defer close(s.stopped)
	for due := time.Now(); ; {
		select {
		case <-s.stop:
			return
		case <-s.nudge:
			// A log that was retired just now ends no sooner than this, so a deletion need not list the others.
			if soon := time.Now().Add(s.retention); soon.Before(due) {
				due = soon
			}
		case <-time.After(time.Until(due)):
			due = s.expire()
		}
		if retry := time.Now().Add(retryDelay); s.saveIdle() > 0 && retry.Before(due) {
			due = retry
		}
	}
}

// saveIdle returns how many logs stay in memory only because they cannot be saved.
func (s *Store) saveIdle() (unsaved int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, l := range s.open {
		if l.users > 0 {
			continue
		}
		if l.sync() {
			delete(s.open, name)
		} else {
			unsaved++
		}
	}
	return unsaved
}

// expire returns when it is next due.
func (s *Store) expire() time.Time {
	now := time.Now()
	due := now.Add(maxSleep)
	names, err := s.names(retainedDir)
	for _, name := range names {
		deleted, _, ok := parseRetained(name)
		switch expires := deleted.Add(s.retention); {
		case !ok:
		case !now.Before(expires):
			s.mu.Lock()
			delete(s.open, name)
			s.mu.Unlock()
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, name)))
		case expires.Before(due):
			due = expires
		}
	}
	if err != nil {
		s.log.Error("could not remove the audit logs whose retention has ended", "error", err)
	}
	return due
}
