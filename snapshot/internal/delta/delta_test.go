package delta

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func random(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func section(data []byte) *io.SectionReader {
	if data == nil {
		return nil
	}
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func encode(t testing.TB, target, base []byte) []byte {
	var encoded bytes.Buffer
	require.NoError(t, Encode(&encoded, bytes.NewReader(target), int64(len(target)), section(base)))
	return encoded.Bytes()
}

func TestOnlyNewPagesAreStored(t *testing.T) {
	const pages, overhead = 300, 2000
	base, fresh := random(1, pages*pageBytes), random(2, 10*pageBytes)
	var shuffled []byte
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(pages) {
		shuffled = append(shuffled, page(base, i)...)
	}
	for name, tc := range map[string]struct {
		target, base []byte
		new          int
	}{
		"empty":          {nil, base, 0},
		"unchanged":      {base, base, 0},
		"moved":          {shuffled, base, 0},
		"inserted":       {slices.Concat(base[:7*pageBytes], fresh, base[7*pageBytes:]), base, len(fresh)},
		"repeated":       {bytes.Repeat(page(base, pages-1), 100), base, 0},
		"part of a page": {slices.Concat(base, fresh[:100]), slices.Concat(base, fresh[:100]), 100},
		"no base":        {fresh, nil, len(fresh)},
		"a short base":   {fresh, fresh[:100], len(fresh)},
		"in parallel":    {slices.Concat(make([]byte, parallelBytes), fresh, base), base, len(fresh) + parallelBytes/1000},
	} {
		t.Run(name, func(t *testing.T) {
			encoded := encode(t, tc.target, tc.base)
			assert.LessOrEqual(t, len(encoded), tc.new+overhead)
			var decoded bytes.Buffer
			require.NoError(t, Decode(&decoded, bytes.NewReader(encoded), int64(len(tc.target)), section(tc.base)))
			assert.True(t, bytes.Equal(tc.target, decoded.Bytes()))
		})
	}
}

func TestAMatchOfHashesAloneIsNotBelieved(t *testing.T) {
	base := random(1, 3*pageBytes)
	target := slices.Clone(base)
	target[pageBytes+9]++
	sources := []uint64{1, 2, 3}
	require.NoError(t, confirm(sources, target, make([]byte, chunkBytes), section(base)))
	assert.Equal(t, []uint64{1, 0, 3}, sources)
}

func TestADeltaThatDoesNotFitIsInvalid(t *testing.T) {
	base := random(1, 8*pageBytes)
	target := slices.Concat(base, random(2, pageBytes))
	encoded, size := encode(t, target, base), int64(len(target))
	for name, err := range map[string]error{
		"truncated":    Decode(io.Discard, bytes.NewReader(encoded[:len(encoded)/2]), size, section(base)),
		"not zstd":     Decode(io.Discard, bytes.NewReader(base), size, section(base)),
		"too long":     Decode(io.Discard, bytes.NewReader(encoded), size-1, section(base)),
		"too short":    Decode(io.Discard, bytes.NewReader(encoded), size+1, section(base)),
		"no base":      Decode(io.Discard, bytes.NewReader(encoded), size, nil),
		"a short base": Decode(io.Discard, bytes.NewReader(encoded), size, section(base[:pageBytes])),
	} {
		assert.ErrorIs(t, err, ErrInvalid, name)
	}
}
