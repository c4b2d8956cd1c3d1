package snapshotkey

// NameSuffix ends the name of a snapshot that is never read from a bucket unless it is encrypted. Whoever stores the name
// thereby also stores that fact, out of reach of those who can write to the bucket.
const NameSuffix = ".e1"
