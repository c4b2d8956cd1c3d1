package embedded

import (
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/bbolt"
)

// FormatVersion is the layout that this package writes. The bucket "meta" holds it, "objects" maps
// KIND/NAMESPACE/NAME to JSON and counts resourceVersions in its sequence, and "events" maps a UID to a JSON list.
const FormatVersion = 2

// migration takes a file from one format version to the next.
type migration func(*bbolt.Tx) error

// migrations are indexed by the version that they start from, which is 0 for a new file. One that has been released
// never changes, and each version has a file in testdata.
var migrations = [FormatVersion]migration{createBuckets, shutOutVersion1}

func createBuckets(tx *bbolt.Tx) error {
	for _, name := range [][]byte{metaBucket, objectsBucket, eventsBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return nil
}

// shutOutVersion1 has nothing to rewrite, as version 2 only adds kinds and fields. The number keeps the releases before
// it out of the state directory, where they would end adopted sandboxes and delete the bases of snapshots.
func shutOutVersion1(*bbolt.Tx) error { return nil }

// formatOf returns 0 for a new file, and refuses a version above newest.
func formatOf(tx *bbolt.Tx, newest int) (int, error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return 0, tx.ForEach(func([]byte, *bbolt.Bucket) error { return damaged(errors.New("no format version")) })
	}
	format, err := strconv.Atoi(string(meta.Get(formatKey)))
	switch {
	case err != nil || format < 1:
		return 0, damaged(errors.New("no format version"))
	case format > newest:
		return 0, fmt.Errorf("it has format version %d, and this Sluice reads up to version %d: upgrade Sluice", format, newest)
	}
	return format, nil
}

// migrate brings a file up to date and has read look at the result, in one transaction: after a failure of either, or
// a crash, the file is as it was. One that is up to date is not written to, so it opens on a full disk.
func migrate(db *bbolt.DB, steps []migration, read func(*bbolt.Tx) error) error {
	tx, err := db.Begin(true)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // Does nothing after Commit.
	from, err := formatOf(tx, len(steps))
	if err != nil {
		return err
	}
	for version := from; version < len(steps); version++ {
		if err := steps[version](tx); err != nil {
			return fmt.Errorf("migrate it from format version %d to %d, so it stays at %d: %w", version, version+1, from, err)
		}
	}
	if err := read(tx); err != nil || from == len(steps) {
		return err
	}
	if err := tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(len(steps)))); err != nil {
		return err
	}
	return tx.Commit()
}
