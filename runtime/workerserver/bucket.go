package workerserver

import (
	"errors"
	"fmt"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
	"github.com/sluice-dev/sluice/snapshot"
)

// shareSnapshots has the store keep its snapshots in the bucket, if there is one. The state directory is locked.
func (s *Server) shareSnapshots(store *snapshot.Store) (err error) {
	if s.config.SnapshotStore == "" {
		if s.config.SnapshotKeyFile != "" {
			return errors.New("--snapshot-key needs --snapshot-store: only what goes to a bucket is encrypted")
		}
		return nil
	}
	keys := s.poolKeys
	if keys == nil {
		if keys, err = snapshotkey.Load(s.config.StateDir, s.config.SnapshotKeyFile); err != nil {
			return err
		}
	}
	bucket, err := snapshot.OpenBucket(s.config.SnapshotStore, s.config.Gateway.UpstreamCA, keys)
	if err != nil {
		return fmt.Errorf("--snapshot-store: %w", err)
	}
	if s.config.RecoverPlainSnapshots {
		store.TrustPlain()
	}
	store.Share(bucket, s.config.SnapshotCacheBytes)
	s.process.Log.Info("the snapshot store is encrypted, and cannot be read without its key: keep a backup of that",
		"key", keys[0].ID.String(), "alsoReads", keys[1:].String())
	return nil
}
