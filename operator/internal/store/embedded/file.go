package embedded

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-dev/sluice/internal/statedir"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/internal/store"
)

const fileMode = 0o600

// ErrLocked is wrapped by the error of Open when another Store has the file.
var ErrLocked = errors.New("another Sluice daemon is using it")

var (
	metaBucket    = []byte("meta")
	objectsBucket = []byte("objects")
	eventsBucket  = []byte("events")
	formatKey     = []byte("format")
)

func fileKey(key store.Key) []byte {
	return []byte(string(key.Kind) + "/" + key.Namespace + "/" + key.Name)
}

func (s *Store) load(path string) (err error) {
	// bbolt answers a damaged file with a panic, or with a fault in its memory map.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("%v", cause))
		}
		if err != nil {
			if s.db != nil {
				s.db.Close()
			}
			err = fmt.Errorf("open the store %s: %w", path, err)
		}
	}()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// Opening for writing may itself write, so the format is first checked without.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		if s.db, err = openFile(path, true); err != nil {
			return err
		}
		err := s.db.View(func(tx *bbolt.Tx) error {
			_, err := formatOf(tx, FormatVersion)
			return err
		})
		if err := errors.Join(err, s.db.Close()); err != nil {
			return err
		}
	}
	if s.db, err = openFile(path, false); err != nil {
		return err
	}
	// A chmod that is not needed would make the file look restored.
	if info, err := os.Stat(path); err != nil || info.Mode() != fileMode {
		if err := os.Chmod(path, fileMode); err != nil {
			return err
		}
	}
	if err := migrate(s.db, migrations[:], s.read); err != nil {
		return err
	}
	return syncDirectory(filepath.Dir(path))
}

func openFile(path string, readOnly bool) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, fileMode, &bbolt.Options{
		ReadOnly: readOnly, Timeout: statedir.LockWait, FreelistType: bbolt.FreelistMapType,
	})
	var pathErr *os.PathError
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%w: stop that one, or choose another --state-dir", ErrLocked)
	case err != nil && !errors.As(err, &pathErr):
		return nil, damaged(err)
	}
	return db, err
}

func damaged(cause error) error {
	return fmt.Errorf("it is damaged or not a Sluice store (%w): put a backup in its place or move it away, "+
		"and once the daemon runs, `sluice recover` brings back the actors that the store does not know", cause)
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (s *Store) read(tx *bbolt.Tx) error {
	objects := tx.Bucket(objectsBucket)
	s.version = objects.Sequence()
	var all []store.Change
	err := objects.ForEach(func(key, data []byte) error {
		kind, _, _ := strings.Cut(string(key), "/")
		obj := v1alpha1.Kind(kind).New()
		if obj == nil {
			return fmt.Errorf("it holds the kind %q, which this Sluice does not know: upgrade Sluice", kind)
		}
		if json.Unmarshal(data, obj) != nil {
			return damaged(fmt.Errorf("%q cannot be read", key))
		}
		all = append(all, store.Change{New: obj})
		return nil
	})
	if err != nil {
		return err
	}
	s.cache.Publish(all, nil)
	return tx.Bucket(eventsBucket).ForEach(func(uid, data []byte) error {
		var events []store.Event
		if json.Unmarshal(data, &events) != nil {
			return damaged(fmt.Errorf("the events of %q cannot be read", uid))
		}
		s.events.byUID[types.UID(uid)] = events
		return nil
	})
}

// save makes changes and events durable in one transaction. An empty list of events deletes them.
func (s *Store) save(changes []store.Change, events map[types.UID][]store.Event) error {
	return s.db.Update(func(tx *bbolt.Tx) error {
		objects, logs := tx.Bucket(objectsBucket), tx.Bucket(eventsBucket)
		for uid, list := range events {
			if err := put(logs, []byte(uid), list, len(list) > 0); err != nil {
				return err
			}
		}
		var created int64
		for _, change := range changes {
			key := fileKey(store.KeyOf(change.Object()))
			if err := put(objects, key, change.New, change.New != nil); err != nil {
				return err
			}
			if change.Old == nil {
				created += int64(len(objects.Get(key)))
			}
			if change.New == nil {
				if err := logs.Delete([]byte(change.Old.GetUID())); err != nil {
					return err
				}
			}
		}
		// Pages are split when half full.
		if err := s.reserve.cover(tx.Size() + 2*created); err != nil && created > 0 {
			return err
		}
		return objects.SetSequence(s.version)
	})
}

func put[T any](bucket *bbolt.Bucket, key []byte, value T, keep bool) error {
	if !keep {
		return bucket.Delete(key)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("encode %s: %w", key, err)
	}
	return bucket.Put(key, data)
}
