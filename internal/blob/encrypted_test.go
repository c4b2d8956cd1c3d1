package blob_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/internal/snapshotkey"
)

// These are part of the format.
const (
	header  = 52
	segment = 64 << 10
	sealed  = segment + 16
)

func openEncrypted(t *testing.T) (*blob.Encrypted, blob.Dir) {
	dir := openDir(t)
	dir.NoSync = true
	return blob.Encrypt(dir, snapshotkey.New()), dir
}

func randomBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(content)
	return content
}

// nearBoundary returns a number of up to four segments, most often within two bytes of a segment's end.
func nearBoundary(random *rand.Rand) int {
	if random.IntN(4) == 0 {
		return random.IntN(4 * segment)
	}
	return max(0, random.IntN(4)*segment+random.IntN(5)-2)
}

func TestAnyRangeOfAnyEncryptedBlobReadsBack(t *testing.T) {
	store, _ := openEncrypted(t)
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 90 {
		content := randomBytes(nearBoundary(random))
		source, size := io.Reader(bytes.NewReader(content)), int64(len(content))
		if i%3 > 0 {
			source = iotest.DataErrReader(source)
		}
		if i%3 == 2 {
			size = blob.UnknownSize
		}
		require.NoError(t, store.Put(t.Context(), "a", source, size))
		info, err := store.Stat(t.Context(), "a")
		require.NoError(t, err)
		require.EqualValues(t, len(content), info.Size)

		ranges := []blob.Range{{}, {Offset: math.MaxInt64}, {Length: math.MaxInt64}, {Offset: 1 << 62, Length: 1<<62 - 1}}
		for range 10 {
			ranges = append(ranges, blob.Range{Offset: int64(nearBoundary(random)), Length: int64(nearBoundary(random))})
		}
		for _, r := range ranges {
			want := content[min(r.Offset, info.Size):]
			if r.Length > 0 {
				want = want[:min(r.Length, int64(len(want)))]
			}
			require.True(t, string(want) == read(t, store, "a", r), "%+v of %d bytes", r, len(content))
		}
	}
}

func TestAnyChangeToAnEncryptedBlobIsDamageAndYieldsNoWrongByte(t *testing.T) {
	store, dir := openEncrypted(t)
	content := randomBytes(2*segment + 100)
	stored := func(key string) []byte {
		require.NoError(t, blob.Write(t.Context(), store, key, content))
		return []byte(read(t, dir, key, blob.Range{}))
	}
	moved, earlier, good := stored("b"), stored("a"), stored("a")
	assert.False(t, bytes.Contains(good, content[:16]))
	first, second, last := good[header:header+sealed], good[header+sealed:header+2*sealed], good[header+2*sealed:]
	changed := [][]byte{
		moved, content, append(slices.Clone(good), 0), slices.Concat(good, last),
		slices.Concat(good[:header], second, first, last), slices.Concat(good[:header], first, last), slices.Concat(earlier[:header+sealed], second, last),
	}
	places, random := []int{header + sealed, header + 2*sealed, len(good) - 1}, rand.New(rand.NewPCG(3, 4))
	for i := range header + 17 {
		places = append(places, i, random.IntN(len(good)))
	}
	for _, at := range places {
		flipped := slices.Clone(good)
		flipped[at] ^= 1 << random.IntN(8)
		changed = append(changed, flipped, good[:at])
	}
	for i, bad := range changed {
		require.NoError(t, blob.Write(t.Context(), dir, "a", bad))
		got, err := blob.Read(t.Context(), store, "a")
		require.ErrorIs(t, err, blob.ErrDamaged, "change %d", i)
		require.True(t, bytes.HasPrefix(content, got), "change %d", i)
	}

	for _, size := range []int{header, header + sealed, header + sealed + 100, header + 2*sealed} {
		require.NoError(t, blob.Write(t.Context(), dir, "a", good[:size]))
		body, err := store.Open(t.Context(), "a", blob.Range{Offset: 2 * segment, Length: 1})
		require.NoError(t, err)
		_, err = io.ReadAll(body)
		assert.ErrorIs(t, err, blob.ErrDamaged, "a range past a cut at %d is not the blob's end", size)
		require.NoError(t, body.Close())
	}
}

func TestAnotherKeyOrALaterVersionIsNamedAndIsNotDamage(t *testing.T) {
	dir, ours, theirs := openDir(t), snapshotkey.New(), snapshotkey.New()
	write(t, blob.Encrypt(dir, theirs), "a", "content")
	store := blob.Encrypt(dir, ours)
	_, err := blob.Read(t.Context(), store, "a")
	require.ErrorIs(t, err, blob.ErrWrongKey)
	assert.NotErrorIs(t, err, blob.ErrDamaged)
	assert.ErrorContains(t, err, "it needs key "+theirs.String()+", and this installation has only "+ours.String())
	require.ErrorIs(t, store.KeepingUnreadable().Delete(t.Context(), "a"), blob.ErrWrongKey)

	both := blob.Encrypt(dir, slices.Concat(ours, theirs))
	assert.Equal(t, "content", read(t, both, "a", blob.Range{}))
	write(t, both, "a", "new")
	assert.Equal(t, "new", read(t, store, "a", blob.Range{}), "the first key encrypts")

	later := []byte(read(t, dir, "a", blob.Range{}))
	later[7]++
	binary.BigEndian.PutUint32(later[header-4:], crc32.ChecksumIEEE(later[:header-4]))
	require.NoError(t, blob.Write(t.Context(), dir, "a", later))
	require.ErrorIs(t, store.KeepingUnreadable().Delete(t.Context(), "a"), blob.ErrNewerFormat)
}

func TestABlobOfVersionOneIsReadUnderAnyPrefix(t *testing.T) {
	keys, err := snapshotkey.Parse(bytes.Repeat([]byte("01"), 32))
	require.NoError(t, err)
	stored, err := hex.DecodeString("89534c5549434501e11ed39655771dfc000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1fd6d8b644" +
		"16138bd9508429abd3795c4c89ed8568ac40aae67c2557")
	require.NoError(t, err)
	copied := blob.Sub(openDir(t), "another/prefix")
	require.NoError(t, blob.Write(t.Context(), copied, "a/b", stored))
	assert.Equal(t, "content", read(t, blob.Encrypt(copied, keys), "a/b", blob.Range{}))
}

// scattering is a store that takes content as the S3 client may: in parts, at once, and some of them twice.
type scattering struct{ blob.Store }

func (s scattering) Put(ctx context.Context, key string, content io.Reader, size int64) error {
	const part = 50_001
	whole := make([]byte, size)
	var group errgroup.Group
	for offset := int64(0); offset < size; offset += part {
		group.Go(func() error {
			piece := whole[offset:min(offset+part, size)]
			if _, err := content.(io.ReaderAt).ReadAt(piece[:len(piece)/2], offset); err != nil {
				return err
			}
			_, err := io.ReadFull(iotest.HalfReader(io.NewSectionReader(content.(io.ReaderAt), offset, part)), piece)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return blob.Write(ctx, s.Store, key, whole)
}

func TestAFileIsEncryptedInAnyOrderAndMustBeWhole(t *testing.T) {
	store, content := blob.Encrypt(scattering{openDir(t)}, snapshotkey.New()), randomBytes(30*segment)
	require.NoError(t, blob.Write(t.Context(), store, "a", content))
	assert.True(t, string(content) == read(t, store, "a", blob.Range{}))
	assert.ErrorIs(t, store.Put(t.Context(), "a", bytes.NewReader(content), 30*segment+1), io.ErrUnexpectedEOF)
}

// cutting is a store whose downloads fail after the header.
type cutting struct{ blob.Store }

func (c cutting) Open(ctx context.Context, key string, _ blob.Range) (io.ReadCloser, error) {
	content, err := blob.Read(ctx, c.Store, key)
	return io.NopCloser(io.MultiReader(bytes.NewReader(content[:header+1]), iotest.ErrReader(io.ErrUnexpectedEOF))), err
}

func TestAConnectionThatIsCutIsNotDamage(t *testing.T) {
	store := blob.Encrypt(cutting{openDir(t)}, snapshotkey.New())
	write(t, store, "a", "content")
	_, err := blob.Read(t.Context(), store, "a")
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.NotErrorIs(t, err, blob.ErrDamaged)
}
