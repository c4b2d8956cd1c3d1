package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"strings"
)

const (
	holdersDir = "holders"
	copiesDir  = "copies"
	// offerMark is in a copy that is complete, and that nobody has begun to collect.
	offerMark = "offered"
)

// commons is a directory of a bucket with bytes that several snapshots need: a base, or a set of artifacts. It has an
// empty object under holders/ for each of those, and the bytes under copies/RANDOM/.
//
// Workers share no lock. One that joins writes its holder and then looks for an offer. One that collects withdraws the
// offers and then looks for a holder. So at least one sees the other, and the joiner who finds no offer uploads a copy
// under a new name, which no collector has listed. A crash at any step leaves too much, never too little.
type commons struct {
	bucket *Bucket
	dir    string
}

// join keeps the commons for holder, and calls upload if that takes a new copy.
func (c commons) join(ctx context.Context, holder string, upload func(dir string) error) error {
	if err := c.bucket.putText(ctx, path.Join(c.dir, holdersDir, holder), ""); err != nil {
		return err
	}
	objects, err := c.bucket.list(ctx, path.Join(c.dir, copiesDir))
	if err != nil || slices.ContainsFunc(objects, isOffer) {
		return err
	}
	dir := path.Join(c.dir, copiesDir, rand.Text())
	if err := upload(dir); err != nil {
		return err
	}
	return c.bucket.putText(ctx, path.Join(dir, offerMark), "")
}

func isOffer(object string) bool { return path.Base(object) == offerMark }

// leave ends holder's hold, and collects the commons if that was the last. It can be repeated.
func (c commons) leave(ctx context.Context, holder string) error {
	holders := path.Join(c.dir, holdersDir)
	if err := c.bucket.remove(ctx, path.Join(holders, holder)); err != nil {
		return err
	}
	if held, err := c.bucket.has(ctx, holders); held || err != nil {
		return err
	}
	objects, err := c.bucket.list(ctx, c.dir)
	if err != nil {
		return err
	}
	var offers, content []string
	for _, object := range objects {
		switch {
		case strings.HasPrefix(object, holdersDir+"/"):
			return nil
		case isOffer(object):
			offers = append(offers, object)
		default:
			content = append(content, object)
		}
	}
	if err := c.bucket.removeEach(ctx, c.dir, offers); err != nil {
		return err
	}
	if held, err := c.bucket.has(ctx, holders); held || err != nil {
		return err
	}
	return c.bucket.removeEach(ctx, c.dir, content)
}

// read calls download with one copy after another, the offered ones first, until one is neither partial nor damaged.
// The last that it tries is the directory itself, where format version 1 keeps artifacts.
func (c commons) read(ctx context.Context, download func(dir string) error) error {
	objects, err := c.bucket.list(ctx, path.Join(c.dir, copiesDir))
	if err != nil {
		return err
	}
	var offered, others []string
	for _, object := range objects {
		name, _, _ := strings.Cut(object, "/")
		if dir := path.Join(c.dir, copiesDir, name); slices.Contains(objects, path.Join(name, offerMark)) {
			offered = append(offered, dir)
		} else {
			others = append(others, dir)
		}
	}
	var first error
	for _, dir := range slices.Compact(slices.Concat(offered, others, []string{c.dir})) {
		err := download(dir)
		if !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrDamaged) {
			return err
		}
		if first == nil {
			first = err
		}
	}
	return first
}
