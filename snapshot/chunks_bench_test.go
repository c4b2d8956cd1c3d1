package snapshot_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/snapshot"
)

// storeChunks stores count distinct chunks, each of them content with another beginning.
func storeChunks(b *testing.B, store *snapshot.Store, holder string, count int, content []byte) ([]snapshot.ChunkID, snapshot.Tree) {
	writer, err := store.NewChunkWriter(holder, "team")
	require.NoError(b, err)
	ids := make([]snapshot.ChunkID, count)
	for i := range ids {
		binary.BigEndian.PutUint64(content, uint64(i))
		ids[i], err = writer.Put(content)
		require.NoError(b, err)
	}
	tree, err := writer.Finish(ids[:1])
	require.NoError(b, err)
	return ids, tree
}

func randomBytes(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func heapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// loop runs a benchmark's step, and also reports its CPU time, which other work on the machine disturbs less.
func loop(b *testing.B, step func()) {
	used := func() float64 {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	for b.Loop() {
		step()
	}
	b.ReportMetric((used()-before)/float64(b.N), "cpu-ns/op")
}

// BenchmarkKeep measures a save in which no chunk is new, with the index loaded and as the first after a start.
func BenchmarkKeep(b *testing.B) {
	for _, count := range []int{30_000, 300_000, 3_000_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			dir, holder := b.TempDir(), b.TempDir()
			store := open(b, dir)
			ids, _ := storeChunks(b, store, b.TempDir(), count, randomBytes(200))
			save := func(b *testing.B) {
				writer, err := store.NewChunkWriter(holder, "team")
				require.NoError(b, err)
				for _, id := range ids {
					if !writer.Keep(id) {
						b.Fatal("a stored chunk was not kept")
					}
				}
				_, err = writer.Finish(ids[:1])
				require.NoError(b, err)
				require.NoError(b, store.ReleasePacks(holder))
			}
			b.Run("loaded", func(b *testing.B) {
				loop(b, func() { save(b) })
			})
			b.Run("first", func(b *testing.B) {
				loop(b, func() {
					store = open(b, dir)
					save(b)
				})
				loaded := heapBytes()
				store = open(b, dir)
				b.ReportMetric((loaded-heapBytes())/float64(count), "index-B/chunk")
			})
		})
	}
}

// BenchmarkPutAndRead measures one goroutine with 256 MiB in chunks of 64 KiB.
func BenchmarkPutAndRead(b *testing.B) {
	const count, size = 4096, 64 << 10
	text := randomBytes(size)
	for i := range text {
		text[i] = 'a' + text[i]%16
	}
	for name, content := range map[string][]byte{"random": randomBytes(size), "compressible": text} {
		store, holder := open(b, b.TempDir()), b.TempDir()
		b.Run("put/"+name, func(b *testing.B) {
			b.SetBytes(count * size)
			loop(b, func() {
				storeChunks(b, store, holder, count, content)
				require.NoError(b, store.ReleasePacks(holder))
			})
		})
		b.Run("read/"+name, func(b *testing.B) {
			ids, tree := storeChunks(b, store, holder, count, content)
			buf := make([]byte, size)
			b.SetBytes(count * size)
			loop(b, func() {
				reader, err := store.OpenChunks(holder, tree)
				require.NoError(b, err)
				for _, id := range ids {
					_, err := reader.Read(id, buf)
					require.NoError(b, err)
				}
				require.NoError(b, reader.Close())
			})
		})
	}
}

// BenchmarkAcquireWithPacks is BenchmarkAcquire with as many packs as 1 GiB of files has.
func BenchmarkAcquireWithPacks(b *testing.B) {
	store := open(b, b.TempDir())
	writer, err := store.Begin("a1", nil)
	require.NoError(b, err)
	require.NoError(b, os.WriteFile(filepath.Join(writer.ImageDir(), "pages.img"), pages("abc"), 0o600))
	layers := make([]snapshot.Tree, 20)
	for i := range layers {
		layers[i] = putTree(b, store, writer.Holder(), string(rune('a'+i)))
	}
	_, err = writer.Seal(manifestWith(snapshot.Tree{}, layers...))
	require.NoError(b, err)
	benchmarkAcquire(b, store, writer)
}
