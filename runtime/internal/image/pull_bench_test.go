package image_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/sluice-dev/sluice/runtime/internal/image"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
)

// packageLayer returns a gzip layer of files that average 8 KiB and compress to about half, twenty to a directory.
func packageLayer(b *testing.B, seed uint64, count int) []byte {
	random := rand.New(rand.NewPCG(seed, 0))
	var files []file
	for i := range count {
		dir := fmt.Sprintf("usr/lib/%d/package%d", seed, i/20)
		if i%20 == 0 {
			files = append(files, ociimage.Dir(dir))
		}
		content := make([]byte, random.IntN(16<<10))
		for j := range content {
			content[j] = 'a' + byte(random.Uint32()&15)
		}
		files = append(files, file{Name: fmt.Sprintf("%s/file%d", dir, i), Content: string(content)})
	}
	return ociimage.Gzip(b, ociimage.Tar(b, files...))
}

func BenchmarkUncachedPull(b *testing.B) {
	reg := registry.Start(b, registry.Options{})
	push := func(name string, layers ...[]byte) string {
		return reg.Push(b, "app:"+name, ociimage.FromLayers(b, v1.Config{}, layers...))
	}
	first, second := packageLayer(b, 1, 10_000), packageLayer(b, 2, 10_000)
	base := push("base", first, second)
	for _, c := range []struct {
		name   string
		cached []string
		ref    string
	}{
		{"one layer", nil, push("one", first)},
		{"two layers", nil, base},
		{"on a cached base", []string{base}, push("upper", first, second, packageLayer(b, 3, 100))},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				store, err := image.Open(filepath.Join(b.TempDir(), "images"), image.Options{})
				require.NoError(b, err)
				pull := func(ref string) {
					pulled, err := store.Pull(b.Context(), ref, image.PullOptions{})
					require.NoError(b, err)
					pulled.Release()
				}
				for _, ref := range c.cached {
					pull(ref)
				}
				b.StartTimer()
				pull(c.ref)
			}
		})
	}
}
