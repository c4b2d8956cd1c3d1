package embedded

import (
	"context"
	"strings"

	"go.etcd.io/bbolt"
)

// deletionsKey, in the bucket "meta", holds one name a line.
var deletionsKey = []byte("deletions")

// Deletions returns what SetDeletions stored.
func (s *Store) Deletions(context.Context) (names []string, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		names = strings.Fields(string(tx.Bucket(metaBucket).Get(deletionsKey)))
		return nil
	})
	return names, err
}

// SetDeletions stores the names of the snapshots and logs that are still to be deleted, though their objects may be gone.
func (s *Store) SetDeletions(_ context.Context, names []string) error {
	return s.db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket(metaBucket).Put(deletionsKey, []byte(strings.Join(names, "\n")))
	})
}
