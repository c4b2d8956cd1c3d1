package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
)

// origin is the repository that an image comes from. It is zero for a local image.
//
// Anyone can write the digests of a private layer into a manifest, and run a registry that claims to have every blob. So
// a stored layer spares an image a download only on the word of a registry that has sent that very blob before.
type origin struct {
	// repository includes the host.
	host, repository string
}

// originPath names an empty file, which says that a host or a repository sent a blob that held this layer.
func (s *Store) originPath(l layer, sender string) string {
	sum := sha256.Sum256([]byte(sender + "@" + l.blob.String()))
	return filepath.Join(s.layerPath(l.chain), "from-"+hex.EncodeToString(sum[:]))
}

// recordOrigins notes that layers were downloaded and verified, if it can. Without that, the next image only downloads them too.
func (s *Store) recordOrigins(c *content, layers []layer) {
	if !c.remote() {
		return
	}
	for _, l := range layers {
		_ = os.WriteFile(s.originPath(l, c.origin.host), nil, 0o600)
		_ = os.WriteFile(s.originPath(l, c.origin.repository), nil, 0o600)
	}
}

// canSupply reports whether an image's source is known to hold a layer, so that there is no need to read it.
func (s *Store) canSupply(ctx context.Context, c *content, l layer) bool {
	if !c.remote() || !exists(s.originPath(l, c.origin.host)) {
		return false
	}
	// Registries grant access by repository, and this pull has read the manifest from this one.
	if exists(s.originPath(l, c.origin.repository)) {
		return true
	}
	ctx, _, stop := watch(ctx)
	defer stop()
	blob, err := l.open(ctx)
	if err != nil {
		return false // The download will give the reason.
	}
	blob.Close()
	return true
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
