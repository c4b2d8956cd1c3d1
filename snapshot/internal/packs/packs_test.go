package packs_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/packs"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
	"github.com/sluice-dev/sluice/test/fixture/disk"
)

const (
	packBytes  = 256 << 10
	chunkBytes = 1 << 10
)

// machine is a pool with small packs, and the directory that has it and its holders.
type machine struct {
	*packs.Pool
	t         testing.TB
	dir       string
	packBytes int64
}

// newMachine works in memory, so that thousands of saves do not wait for a disk.
func newMachine(t *testing.T) *machine {
	m := &machine{t: t, dir: t.TempDir(), packBytes: packBytes}
	disk.Mount(t, m.dir, 256<<20)
	m.restart()
	return m
}

func (m *machine) restart() {
	area, err := staging.Open(filepath.Join(m.dir, "staging"))
	require.NoError(m.t, err)
	m.Pool, err = packs.Open(packs.Config{
		Dir: filepath.Join(m.dir, "pool"), Staging: area, PackBytes: m.packBytes, MakeRoom: func() {},
		Fetch: func(context.Context, string, func(io.Reader) error) error { return format.ErrNotFound },
	})
	require.NoError(m.t, err)
}

func (m *machine) holder() string {
	dir, err := os.MkdirTemp(m.dir, "holder")
	require.NoError(m.t, err)
	return dir
}

func (m *machine) files(dir string) (names []string) {
	entries, err := os.ReadDir(filepath.Join(m.dir, dir))
	require.NoError(m.t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// chunk returns random bytes, the same for the same number.
func chunk(number int) []byte {
	data := make([]byte, chunkBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(number), byte(number >> 8), byte(number >> 16)}).Read(data)
	return data
}

func numbers(from, to int) (all []int) {
	for n := from; n < to; n++ {
		all = append(all, n)
	}
	return all
}

// saved is a tree whose listing is all its chunks.
type saved struct {
	format.Tree
	holder  string
	numbers []int
}

func (s saved) bytes() (total int64) {
	for _, pack := range s.Packs {
		total += pack.Size
	}
	return total
}

func (s saved) path(pack int) string { return filepath.Join(s.holder, "packs", s.Packs[pack].ID) }

func (m *machine) trySave(numbers []int) (s saved, err error) {
	s = saved{holder: m.holder(), numbers: slices.Clone(numbers)}
	w := m.NewWriter(s.holder, "team")
	defer w.Abort()
	listing := make([]format.ChunkID, len(numbers))
	for i, n := range numbers {
		if listing[i], err = w.Put(chunk(n)); err != nil {
			return s, err
		}
	}
	s.Tree, err = w.Finish(listing)
	return s, err
}

func (m *machine) save(numbers []int) saved {
	m.t.Helper()
	s, err := m.trySave(numbers)
	require.NoError(m.t, err)
	return s
}

func (m *machine) check(s saved) error {
	r, err := m.NewReader(m.t.Context(), s.holder, s.Tree)
	if err != nil {
		return err
	}
	defer r.Close()
	var buf []byte
	for i, id := range s.Listing {
		if buf, err = r.Read(id, buf); err != nil {
			return err
		}
		if !bytes.Equal(buf, chunk(s.numbers[i])) {
			return fmt.Errorf("chunk %d has other content", s.numbers[i])
		}
	}
	return nil
}

func (m *machine) release(all ...saved) {
	for _, s := range all {
		require.NoError(m.t, m.Release(s.holder))
	}
}

// flip changes one byte of a file, under all its names.
func flip(t *testing.T, path string, offset int64) {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content[offset] ^= 1
	require.NoError(t, os.WriteFile(path, content, 0o600))
}

func TestChunksOfEverySizeComeBackAndAreCompressedWhereThatGains(t *testing.T) {
	m := newMachine(t)
	random := make([]byte, packs.MaxChunkBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	contents := [][]byte{{}, {7}, random, make([]byte, packs.MaxChunkBytes)}
	holder := m.holder()
	w := m.NewWriter(holder, "team")
	var ids []format.ChunkID
	for _, content := range contents {
		given := slices.Clone(content)
		id, err := w.Put(given)
		require.NoError(t, err)
		clear(given)
		ids = append(ids, id)
	}
	_, err := w.Put(make([]byte, packs.MaxChunkBytes+1))
	require.ErrorContains(t, err, "the limit is 4194304")
	tree, err := w.Finish(ids[:1])
	require.NoError(t, err)
	assert.InDelta(t, packs.MaxChunkBytes, saved{Tree: tree}.bytes(), 2000)

	r, err := m.NewReader(t.Context(), holder, tree)
	require.NoError(t, err)
	require.NoError(t, m.Release(holder))
	for i, id := range ids {
		got, err := r.Read(id, nil)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(contents[i], got), i)
	}
	_, err = r.Read(format.ChunkID{1}, nil)
	require.ErrorIs(t, err, format.ErrDamaged)
	require.NoError(t, r.Close())
}

func TestAWriterThatGotNothingTouchesNothing(t *testing.T) {
	m := newMachine(t)
	w := m.NewWriter(filepath.Join(m.dir, "absent"), "team")
	assert.False(t, w.Keep(format.ChunkID{1}))
	tree, err := w.Finish(nil)
	require.NoError(t, err)
	assert.Zero(t, tree)
	_, err = w.Put(chunk(0))
	require.ErrorContains(t, err, "has ended")

	_, err = m.NewWriter(m.holder(), "team").Finish([]format.ChunkID{{1}})
	assert.ErrorContains(t, err, "of its listing is not stored")
}

func TestScopesShareNothing(t *testing.T) {
	m := newMachine(t)
	ours := m.save([]int{0})
	w := m.NewWriter(m.holder(), "other")
	assert.False(t, w.Keep(ours.Listing[0]))
	id, err := w.Put(chunk(0))
	require.NoError(t, err)
	assert.NotEqual(t, ours.Listing[0], id)
	w.Abort()

	mislabelled := ours
	mislabelled.Scope = "other"
	require.ErrorContains(t, m.check(mislabelled), `is not of scope "other"`)
	assert.Equal(t, ours.Packs, m.save([]int{0}).Packs)
}

func TestAKeptChunkOutlivesItsLastHolderUntilTheWriterEnds(t *testing.T) {
	m := newMachine(t)
	first := m.save(numbers(0, 10))
	second := saved{holder: m.holder(), numbers: first.numbers}
	finishing, aborting := m.NewWriter(second.holder, "team"), m.NewWriter(m.holder(), "team")
	for _, id := range first.Listing {
		require.True(t, finishing.Keep(id))
		require.True(t, aborting.Keep(id))
	}
	for _, n := range numbers(1000, 1400) {
		_, err := aborting.Put(chunk(n))
		require.NoError(t, err)
	}
	m.release(first)
	var err error
	second.Tree, err = finishing.Finish(first.Listing)
	require.NoError(t, err)
	finishing.Abort()
	require.NoError(t, m.check(second))

	m.release(second, second)
	aborting.Abort()
	assert.Empty(t, m.files("pool"))
	assert.Empty(t, m.files("staging"))
}

func TestAPackIsKeptFromHalfItsUseAndCopiedOnceBelowThat(t *testing.T) {
	m := newMachine(t)
	full := m.save(numbers(0, 200))
	assert.Equal(t, full.Packs, m.save(numbers(0, 100)).Packs)

	copies := make([]saved, 8)
	var group errgroup.Group
	for i := range copies {
		group.Go(func() (err error) {
			copies[i], err = m.trySave(numbers(0, 99))
			return err
		})
	}
	require.NoError(t, group.Wait())
	assert.Less(t, copies[0].bytes(), full.bytes()/2)
	for _, other := range copies {
		assert.Equal(t, copies[0].Packs, other.Packs)
	}
	assert.Len(t, m.files("pool"), 2)
	assert.Equal(t, full.Packs, m.save(numbers(0, 200)).Packs, "a tree that needs all of the pack takes no copy")
}

func TestManySmallSavesLeaveFewPacksAndStoreLittle(t *testing.T) {
	const saves, live = 1000, 300
	m, random := newMachine(t), rand.New(rand.NewPCG(1, 2))
	files := numbers(0, live)
	last := m.save(files)
	var stored []int64
	for n := range saves {
		files[random.IntN(live)] = live + n
		next := m.save(files)
		added := saved{Tree: format.Tree{Packs: slices.DeleteFunc(slices.Clone(next.Packs), func(p format.Pack) bool { return slices.Contains(last.Packs, p) })}}
		stored = append(stored, added.bytes())
		m.release(last)
		last = next
		require.LessOrEqual(t, len(last.Packs), 3*7+10, "save %d", n)
		require.Less(t, last.bytes(), int64(2.2*live*chunkBytes), "save %d", n)
	}
	require.NoError(t, m.check(last))
	assert.Len(t, m.files("pool"), len(last.Packs))
	slices.Sort(stored)
	assert.Less(t, stored[saves*3/4], int64(chunkBytes+100), "a typical save")
	var total int64
	for _, bytes := range stored {
		total += bytes
	}
	assert.Less(t, total, int64(5*saves*chunkBytes), "all saves, with their copying")
}

// Trees descend from one another, are released and meet restarts, in a random order.
func TestAnyHistoryKeepsEveryHeldTreeAndNothingElse(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m, random := newMachine(t), rand.New(rand.NewPCG(seed, 0))
			held := []saved{m.save(numbers(0, 400))}
			for step := range 120 {
				at := random.IntN(len(held))
				switch action := random.IntN(10); {
				case action == 0:
					m.restart()
				case action == 1:
					fork := saved{held[at].Tree, m.holder(), held[at].numbers}
					require.NoError(t, m.Hold(t.Context(), held[at].holder, fork.holder, fork.Packs))
					held = append(held, fork)
				case action < 5 && len(held) > 1:
					m.release(held[at])
					held = slices.Delete(held, at, at+1)
				default:
					dropped := random.Float64() * random.Float64() * random.Float64()
					files := slices.DeleteFunc(slices.Clone(held[at].numbers), func(int) bool { return random.Float64() < dropped })
					from := random.IntN(3000)
					next := m.save(append(files, numbers(from, from+1+random.IntN(1<<random.IntN(9)))...))
					again := m.save(next.numbers)
					require.Equal(t, next.Packs, again.Packs, "step %d", step)
					m.release(again)
					held = append(held, next)
				}
				var needed []string
				for _, s := range held {
					for _, pack := range s.Packs {
						require.LessOrEqual(t, pack.Size, int64(packBytes))
						needed = append(needed, pack.ID)
					}
				}
				slices.Sort(needed)
				require.Equal(t, slices.Compact(needed), m.files("pool"), "step %d", step)
				require.NoError(t, m.check(held[random.IntN(len(held))]), "step %d", step)
			}
		})
	}
}

func TestWritersAndReleasesAtOnceLoseNothing(t *testing.T) {
	m := newMachine(t)
	var group errgroup.Group
	for actor := range uint64(8) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(actor, 0))
			for range 40 {
				from := random.IntN(500)
				s, err := m.trySave(numbers(from, from+1+random.IntN(400)))
				if err == nil {
					err = m.check(s)
				}
				if err == nil {
					err = m.Release(s.holder)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	assert.Empty(t, m.files("pool"))
	assert.Empty(t, m.files("staging"))
}

func TestPutsAtOnceStoreEachChunkOnce(t *testing.T) {
	m := newMachine(t)
	s := saved{holder: m.holder(), numbers: numbers(0, 1000)}
	w, ids := m.NewWriter(s.holder, "team"), make([][1000]format.ChunkID, 4)
	var group errgroup.Group
	for i := range ids {
		group.Go(func() (err error) {
			for n := 0; n < 1000 && err == nil; n++ {
				ids[i][n], err = w.Put(chunk(n))
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	var err error
	s.Tree, err = w.Finish(ids[0][:])
	require.NoError(t, err)
	require.NoError(t, m.check(s))
	assert.InEpsilon(t, 1000*chunkBytes, s.bytes(), 0.05)
}

func TestAnyChangedByteIsDamageAndThePackIsNeverUsedAgain(t *testing.T) {
	m := newMachine(t)
	for offset := int64(0); offset < chunkBytes+69; offset++ {
		if offset == 3 {
			offset = chunkBytes
		}
		s := m.save([]int{0})
		require.EqualValues(t, chunkBytes+69, s.bytes())
		flip(t, s.path(0), offset)
		require.ErrorIs(t, m.check(s), format.ErrDamaged, offset)
		if offset%2 == 0 {
			m.restart()
		}
		fork := m.holder()
		require.NoError(t, m.Hold(t.Context(), s.holder, fork, s.Packs))
		again := m.save([]int{0})
		require.NoError(t, m.check(again), offset)
		m.release(s, again, saved{holder: fork})
		require.Empty(t, m.files("pool"), offset)
	}
}

func TestTheOtherChunksOfADamagedPackCanStillBeRead(t *testing.T) {
	m := newMachine(t)
	all, rest := m.save(numbers(0, 10)), m.save(numbers(1, 10))
	flip(t, all.path(0), 5)
	require.ErrorIs(t, m.check(all), format.ErrDamaged)
	assert.NoError(t, m.check(rest))
}

func TestAPackThatIsCutShortOrLostIsNotKept(t *testing.T) {
	for name, harm := range map[string]func(path string) error{"lost": os.Remove, "cut short": func(path string) error { return os.Truncate(path, 100) }} {
		for _, restart := range []bool{false, true} {
			m := newMachine(t)
			s := m.save([]int{0})
			require.NoError(t, harm(s.path(0)))
			require.NoError(t, harm(filepath.Join(m.dir, "pool", s.Packs[0].ID)))
			if restart {
				m.restart()
			}
			assert.False(t, m.NewWriter(m.holder(), "team").Keep(s.Listing[0]), name)
			assert.ErrorIs(t, m.check(s), format.ErrDamaged, name)
		}
	}
}

func TestAHoldersLostLinkComesBackFromThePool(t *testing.T) {
	m := newMachine(t)
	s := m.save([]int{0})
	require.NoError(t, os.RemoveAll(filepath.Join(s.holder, "packs")))
	require.ErrorIs(t, m.Check(s.holder, s.Packs), format.ErrDamaged)
	assert.NoError(t, m.check(s))
}

func TestDamageThatACopyFindsFailsOneSaveAndIsNotCopied(t *testing.T) {
	m := newMachine(t)
	flip(t, m.save(numbers(0, 10)).path(0), 5)
	_, err := m.trySave([]int{0})
	require.ErrorIs(t, err, format.ErrDamaged)
	assert.NoError(t, m.check(m.save([]int{0})))
}

func TestAFullDiskFailsASaveCleanly(t *testing.T) {
	m := &machine{t: t, dir: t.TempDir(), packBytes: packBytes}
	small := disk.Mount(t, m.dir, 2<<20)
	m.restart()
	first := m.save(numbers(0, 200))
	for name, tc := range map[string]struct {
		room  int64
		files []int
	}{
		"in Put":    {packBytes + 8192, numbers(0, 1500)},
		"in Finish": {0, numbers(0, 201)},
		"in a copy": {8192, numbers(0, 50)},
	} {
		small.Fill(tc.room)
		_, err := m.trySave(tc.files)
		require.ErrorIs(t, err, syscall.ENOSPC, name)
		assert.Equal(t, []string{first.Packs[0].ID}, m.files("pool"), name)
		assert.Empty(t, m.files("staging"), name)
		small.Free()
	}
	assert.NoError(t, m.check(m.save(numbers(0, 1500))))
}
