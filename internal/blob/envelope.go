package blob

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// An encrypted blob is a header and one or more segments:
//
//	header   magic (7 bytes), version (1), key ID (8), salt (32), CRC-32 of these (4)
//	segment  up to 64 KiB under AES-256-GCM with the segment's index as the nonce, and its tag (16)
//
// The last segment, and only that one, is short. It is empty if need be. So a blob that was cut between two segments lacks
// its last. Every later version must keep the magic, the version and the CRC where they are.
const (
	magic           = "\x89SLUICE"
	envelopeVersion = 1

	versionAt   = len(magic)
	keyIDAt     = versionAt + 1
	saltAt      = keyIDAt + len(snapshotkey.ID{})
	checksumAt  = saltAt + 32
	headerBytes = 52

	segmentBytes       = 64 << 10
	tagBytes           = 16
	sealedSegmentBytes = segmentBytes + tagBytes
)

var (
	// ErrDamaged means that content is not what was stored.
	ErrDamaged = errors.New("it is damaged")
	// ErrPlain means that a blob which must be encrypted is not. It is also ErrDamaged.
	ErrPlain = fmt.Errorf("%w: it is not encrypted, so it cannot be authenticated", ErrDamaged)
	// ErrNewerFormat means that a later release wrote the content.
	ErrNewerFormat = errors.New("it is too new")
	// ErrWrongKey means that a blob is encrypted under a key that the store lacks. The blob may well be intact.
	ErrWrongKey = errors.New("it is encrypted under another key")
)

// envelope is the header of one blob, and the cipher of its segments.
type envelope struct {
	header []byte
	aead   cipher.AEAD
}

func newEnvelope(secret snapshotkey.Key, key string) (envelope, error) {
	header := slices.Concat([]byte(magic), []byte{envelopeVersion}, secret.ID[:], make([]byte, checksumAt-saltAt))
	rand.Read(header[saltAt:])
	return deriveEnvelope(binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(header)), secret, key)
}

// parseEnvelope takes the first headerBytes of a blob, or all of a shorter one.
func parseEnvelope(header []byte, ring snapshotkey.Ring, key string) (envelope, error) {
	switch {
	case !bytes.HasPrefix(header, []byte(magic)):
		return envelope{}, ErrPlain
	// The checksum keeps a damaged ID or version from passing for another key or a later release.
	case len(header) < headerBytes || binary.BigEndian.Uint32(header[checksumAt:]) != crc32.ChecksumIEEE(header[:checksumAt]):
		return envelope{}, fmt.Errorf("%w: its header does not match its checksum", ErrDamaged)
	case header[versionAt] != envelopeVersion:
		return envelope{}, fmt.Errorf("%w: its encryption has version %d, and this release reads up to %d: upgrade Sluice",
			ErrNewerFormat, header[versionAt], envelopeVersion)
	}
	id := snapshotkey.ID(header[keyIDAt:saltAt])
	secret, ok := ring.Find(id)
	if !ok {
		return envelope{}, fmt.Errorf("%w: it needs key %s, and this installation has only %s: add that key to the snapshot key's "+
			"file or Secret, and restart the daemon or the pool's workers", ErrWrongKey, id, ring)
	}
	return deriveEnvelope(header, secret, key)
}

// deriveEnvelope binds the cipher to the whole header and to the blob's key.
func deriveEnvelope(header []byte, secret snapshotkey.Key, key string) (envelope, error) {
	block, err := aes.NewCipher(secret.Derive(header, "sluice blob "+key))
	if err != nil {
		return envelope{}, err
	}
	aead, err := cipher.NewGCM(block)
	return envelope{header, aead}, err
}

func nonce(index int64) []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 4, 12), uint64(index))
}

// seal encrypts a segment in place, given room for the tag.
func (e envelope) seal(index int64, segment []byte) []byte {
	return e.aead.Seal(segment[:0], nonce(index), segment, nil)
}

// open decrypts a segment in place.
func (e envelope) open(index int64, sealed []byte) ([]byte, error) {
	segment, err := e.aead.Open(sealed[:0], nonce(index), sealed, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: it was changed, cut short or moved after it was encrypted", ErrDamaged)
	}
	return segment, nil
}

// segmentOffset is where a segment begins in the encrypted blob.
func segmentOffset(index int64) int64 { return headerBytes + index*sealedSegmentBytes }

// lastSegment is the index of the segment in which an encrypted blob of this size ends.
func lastSegment(sealedSize int64) int64 { return max(0, sealedSize-headerBytes) / sealedSegmentBytes }

func sealedSize(size int64) int64 { return headerBytes + size + (size/segmentBytes+1)*tagBytes }

func contentSize(sealedSize int64) int64 {
	return max(0, sealedSize-headerBytes-(lastSegment(sealedSize)+1)*tagBytes)
}
