// Package logarchive keeps copies of a worker's logs in the snapshot store's bucket, so that they outlast the worker.
//
// Each records directory has a random name as a writer, and each copy is all that one writer has of one log, as
// compressed lines of JSON. A later upload replaces it. NAME is a hash of an owner's namespace, kind and name.
//
//	output/ID/WRITER               output
//	audit/NAME/UID/CREATED.WRITER  audit records
//	ids/ID/NAME/UID                empty: leads from an id to its audit records, until the id is purged
//	deleted/NAME/UID/TIME          empty: starts the retention of the audit records
package logarchive

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-dev/sluice/egress/auditlog"
	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot"
)

const (
	outputDir  = "output"
	auditDir   = "audit"
	idsDir     = "ids"
	deletedDir = "deleted"

	writerFile = "writer"
)

// Log is one of the worker's own logs.
type Log struct {
	// ID is empty for the audit log of a deleted owner, and Deleted is zero for any other.
	ID      string
	Deleted time.Time
	Audit   bool
	// Files hold the log, and need not exist. A directory stands for what is in it. The first is the log's own name.
	Files []string
	// Read returns the owner of an audit log, which is zero if the log has gone.
	Read func(ctx context.Context, each func(line []byte) error) (owner auditlog.Owner, created time.Time, err error)
}

// Config is what an Archive works with.
type Config struct {
	Bucket blob.Store
	// Dir is the worker's records directory.
	Dir  string
	Logs func() ([]Log, error)
	// Interval is the pause between rounds of uploads.
	Interval time.Duration
	// Retention is how long audit records stay after their owner is deleted.
	Retention time.Duration
	Logger    *slog.Logger
}

// Archive uploads one worker's logs, and reads and deletes those of any.
type Archive struct {
	Config
	// Writer names this worker's copies.
	Writer string
	// outputLimit and auditLimit bound the stored bytes of one id's or owner's copies, from all writers.
	outputLimit, auditLimit int64

	stop    context.CancelFunc
	stopped chan struct{}
	// uploaded has the stamp that each log had before its last upload. Only a round uses it.
	uploaded map[string]string
}

// Open starts the uploads. It makes no request of the bucket.
func Open(config Config) *Archive {
	ctx, stop := context.WithCancel(context.Background())
	a := &Archive{Config: config, outputLimit: 32 << 20, auditLimit: 64 << 20, stop: stop, stopped: make(chan struct{})}
	// A worker that restarts on the same files must replace its copies, or a reader would get their lines twice.
	file := filepath.Join(config.Dir, writerFile)
	stored, _ := os.ReadFile(file) // Without a name it takes a new one.
	if a.Writer = string(stored); snapshot.ValidateName(a.Writer) != nil {
		a.Writer = rand.Text()
		if err := os.WriteFile(file, []byte(a.Writer), 0o600); err != nil {
			a.Logger.Error("after a restart, this worker's logs would show twice", "error", err)
		}
	}
	go a.run(ctx)
	return a
}

// nameKey is the same for the objects that have had one name in one namespace, and for no other.
func nameKey(o auditlog.Owner) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", o.Namespace, o.Kind, o.Name))
	return hex.EncodeToString(sum[:])
}

// ownerKey is NAME/UID. A control plane may use any text as a UID, or none.
func ownerKey(o auditlog.Owner) string {
	return path.Join(nameKey(o), "u"+hex.EncodeToString([]byte(o.UID)))
}

func stampName(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

// writerOf returns the writer of a copy.
func writerOf(object blob.Info) string {
	name := path.Base(object.Key)
	return name[strings.LastIndex(name, ".")+1:]
}

// timeOf returns the CREATED of a copy of audit records, or the TIME of a deletion.
func timeOf(object blob.Info) time.Time {
	stamp, _, _ := strings.Cut(path.Base(object.Key), ".")
	nanoseconds, err := strconv.ParseInt(stamp, 10, 64)
	if err != nil {
		return object.Modified
	}
	return time.Unix(0, nanoseconds).UTC()
}

// ownerKeyOf returns the NAME/UID of a copy of audit records, or of a deletion.
func ownerKeyOf(object blob.Info) string {
	_, key, _ := strings.Cut(path.Dir(object.Key), "/")
	return key
}

// Purge deletes every writer's copy of an id's output, and starts the retention of its audit records. It keeps a copy that
// is under another key, and fails once it has done the rest.
func (a *Archive) Purge(ctx context.Context, id string) error {
	kept := a.deleteReadable(ctx, path.Join(outputDir, id))
	if kept != nil && !errors.Is(kept, blob.ErrWrongKey) {
		return kept
	}
	dir := path.Join(idsDir, id)
	links, err := blob.ListAll(ctx, a.Bucket, dir)
	for _, link := range links {
		if err := a.markDeleted(ctx, strings.TrimPrefix(link.Key, dir+"/"), time.Now()); err != nil {
			return err
		}
		err = errors.Join(err, a.Bucket.Delete(ctx, link.Key))
	}
	return cmp.Or(err, kept)
}

// deleteReadable empties a directory. It returns blob.ErrWrongKey only if all that is left is under another key.
func (a *Archive) deleteReadable(ctx context.Context, dir string) (kept error) {
	copies, err := blob.ListAll(ctx, a.Bucket, dir)
	for _, c := range copies {
		if err := a.Bucket.Delete(ctx, c.Key); errors.Is(err, blob.ErrWrongKey) {
			kept = err
		} else if err != nil {
			return err
		}
	}
	return cmp.Or(err, kept)
}

func (a *Archive) markDeleted(ctx context.Context, key string, when time.Time) error {
	return blob.Write(ctx, a.Bucket, path.Join(deletedDir, key, stampName(when)), nil)
}

// expire removes the audit records whose retention has ended.
func (a *Archive) expire(ctx context.Context) error {
	marks, err := blob.ListAll(ctx, a.Bucket, deletedDir)
	for _, mark := range marks {
		if time.Since(timeOf(mark)) < a.Retention {
			continue
		}
		removed := a.expireOwner(ctx, mark)
		if removed != nil && !errors.Is(removed, blob.ErrWrongKey) {
			return removed
		}
		err = cmp.Or(err, removed)
	}
	return err
}

func (a *Archive) expireOwner(ctx context.Context, mark blob.Info) error {
	// Only a mark that can be authenticated is a reason to delete audit records.
	if _, err := blob.Read(ctx, a.Bucket, mark.Key); errors.Is(err, blob.ErrDamaged) || errors.Is(err, blob.ErrNotFound) {
		return a.Bucket.Delete(ctx, mark.Key)
	} else if err != nil {
		return err
	}
	// The mark goes last, so that a removal which is cut short is taken up again.
	if err := a.deleteReadable(ctx, path.Join(auditDir, ownerKeyOf(mark))); err != nil {
		return err
	}
	return a.Bucket.Delete(ctx, mark.Key)
}
