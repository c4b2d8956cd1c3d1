package format

import (
	"crypto/rand"
	"regexp"
)

// backupName is backup-KEY-RANDOM. An actor's id may be as long as a name, so the name has only its key.
var backupName = regexp.MustCompile(`^backup-([0-9a-f]{32})-[A-Z2-7]{26}$`)

// BackupKey is a short digest of an actor's id.
func BackupKey(actor string) string { return digestOf([]byte(actor))[:32] }

// NewBackupName returns an unused name for a backup of an actor.
func NewBackupName(actor string) string { return "backup-" + BackupKey(actor) + "-" + rand.Text()[:26] }

// IsBackup reports whether a snapshot's name is one that NewBackupName returns.
func IsBackup(name string) bool { return backupName.MatchString(name) }

// BackupKeyOfName returns the BackupKey in a name for which IsBackup holds.
func BackupKeyOfName(name string) string { return backupName.FindStringSubmatch(name)[1] }
