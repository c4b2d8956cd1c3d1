package bucket

import (
	"context"
	"io"
	"path"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/internal/blob"
	"github.com/sluice-dev/sluice/snapshot/internal/format"
)

const (
	// packsDir has shared data for each pack. A copy is the one blob packFile.
	packsDir = "packs"
	packFile = "pack"

	// Most of a snapshot's packs are in the bucket already and cost only small requests, so more are handled at once than
	// are uploaded at once.
	parallelPacks   = 16
	parallelUploads = 4
)

func (b *Bucket) pack(id string) shared { return shared{b, path.Join(packsDir, id)} }

// retainPacks adds the snapshot's reference to each of its packs, and uploads those that the bucket lacks.
func (b *Bucket) retainPacks(ctx context.Context, snap Local) error {
	uploading := make(chan struct{}, parallelUploads)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPacks)
	for _, pack := range snap.Manifest.Packs() {
		group.Go(func() error {
			return b.pack(pack.ID).retain(ctx, snap.Name, content{[]string{packFile}, func(to blob.Store) error {
				uploading <- struct{}{}
				defer func() { <-uploading }()
				return uploadPack(ctx, to, snap, pack)
			}})
		})
	}
	return group.Wait()
}

func uploadPack(ctx context.Context, to blob.Store, snap Local, pack format.Pack) error {
	file, err := blob.Dir{Root: snap.Dir}.Open(ctx, path.Join(format.PacksDir, pack.ID), blob.Range{})
	if err != nil {
		return damagedIfMissing(err)
	}
	defer file.Close()
	// Later snapshots rely on the bucket's copy without reading it, so a damaged pack must not get there.
	if err := snap.VerifyPack(pack); err != nil {
		return err
	}
	return to.Put(ctx, packFile, file, pack.Size)
}

// FetchPack calls accept with one copy of a pack after another, until one is not damaged.
func (b *Bucket) FetchPack(ctx context.Context, id string, accept func(content io.Reader) error) error {
	return b.pack(id).read(ctx, func(from blob.Store) error {
		content, err := from.Open(ctx, packFile, blob.Range{})
		if err != nil {
			return err
		}
		defer content.Close()
		return accept(content)
	})
}

// releasePacks removes a snapshot's references to the packs among its intents, and then those intents.
func (b *Bucket) releasePacks(ctx context.Context, name string, intents []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPacks)
	for _, dir := range intents {
		if path.Dir(dir) != packsDir {
			continue
		}
		group.Go(func() error {
			if err := b.pack(path.Base(dir)).release(ctx, name); err != nil {
				return err
			}
			return b.snapshot(name).Delete(ctx, path.Join(intentsDir, dir))
		})
	}
	return group.Wait()
}
