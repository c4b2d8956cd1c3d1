package embedded

import (
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/bbolt"
)

// FormatVersion is the layout that this package writes. The bucket "meta" holds it, "objects" maps
// KIND/NAMESPACE/NAME to JSON and counts resourceVersions in its sequence, and "events" maps a UID to a JSON list.
const FormatVersion = 3

// oldestFormat is the layout of the first release, which createBuckets makes.
const oldestFormat = 2

// migration takes a file from one format version to the next.
type migration func(*bbolt.Tx) error

// migrations begin with the one from oldestFormat. One that has been released never changes, and each version has a
// file in testdata.
var migrations = [FormatVersion - oldestFormat]migration{
	// Version 3 has checkpoints, and the generation of an actor's files. A release that dropped that generation from a
	// status would later have stale files taken for the newest. The objects of version 2 are valid as they are.
	func(*bbolt.Tx) error { return nil },
}

func createBuckets(tx *bbolt.Tx) error {
	for _, name := range [][]byte{metaBucket, objectsBucket, eventsBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return nil
}

// formatOf returns 0 for a new file, and refuses a version above newest.
func formatOf(tx *bbolt.Tx, newest int) (int, error) {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return 0, tx.ForEach(func([]byte, *bbolt.Bucket) error { return damaged(errors.New("no format version")) })
	}
	format, err := strconv.Atoi(string(meta.Get(formatKey)))
	switch {
	case err != nil:
		return 0, damaged(errors.New("no format version"))
	case format < oldestFormat:
		return 0, fmt.Errorf("it has format version %d, which no release wrote: choose another --state-dir", format)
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
	newest := oldestFormat + len(steps)
	from, err := formatOf(tx, newest)
	if err == nil && from == 0 {
		err = createBuckets(tx)
	}
	if err != nil {
		return err
	}
	for version := max(from, oldestFormat); version < newest; version++ {
		if err := steps[version-oldestFormat](tx); err != nil {
			return fmt.Errorf("migrate it from format version %d to %d, so it stays at %d: %w", version, version+1, from, err)
		}
	}
	if err := read(tx); err != nil || from == newest {
		return err
	}
	if err := tx.Bucket(metaBucket).Put(formatKey, []byte(strconv.Itoa(newest))); err != nil {
		return err
	}
	return tx.Commit()
}
