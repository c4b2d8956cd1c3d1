package packs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-dev/sluice/snapshot/internal/format"
	"github.com/sluice-dev/sluice/snapshot/internal/staging"
)

func heldPath(holder, id string) string { return filepath.Join(holder, format.PacksDir, id) }

// Check returns format.ErrDamaged unless the holder has each pack, with its size and no known damage. It costs one stat for
// each.
func (p *Pool) Check(holder string, packs []format.Pack) error {
	for _, want := range packs {
		if err := p.inspect(heldPath(holder, want.ID), want); err != nil {
			return err
		}
	}
	return nil
}

// Require is Check that accepts a pack with known damage, since the chunks that a tree needs of it may be intact.
func (p *Pool) Require(holder string, packs []format.Pack) error {
	for i := range packs {
		if err := p.Check(holder, packs[i:i+1]); err != nil && !errors.Is(err, errFlawed) {
			return err
		}
	}
	return nil
}

// Verify reads all of a holder's pack.
func (p *Pool) Verify(holder string, want format.Pack) error {
	file, err := openPack(heldPath(holder, want.ID), want.ID)
	if err != nil {
		return err
	}
	defer file.Close()
	return p.noteDamage(verify(file, want), want.ID, file)
}

// Hold has a holder keep packs, durably. It takes each from the first place that has it undamaged: the holder, the pool,
// the holder from unless that is "", and Config.Fetch. Failing those, it accepts what Require does.
func (p *Pool) Hold(ctx context.Context, from, holder string, packs []format.Pack) error {
	changed := p.Check(holder, packs) != nil
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	for _, want := range packs {
		var sources []string
		if from != "" {
			sources = append(sources, heldPath(from, want.ID))
		}
		if err := p.link(holder, want, sources...); errors.Is(err, format.ErrDamaged) {
			group.Go(func() error {
				if err := p.download(ctx, holder, want); err != nil && p.Require(holder, []format.Pack{want}) != nil {
					return err
				}
				return nil
			})
		} else if err != nil {
			return errors.Join(err, group.Wait())
		}
	}
	if err := group.Wait(); err != nil || !changed {
		return err
	}
	return syncHolder(holder)
}

func syncHolder(holder string) error {
	return errors.Join(staging.Sync(filepath.Join(holder, format.PacksDir)), staging.Sync(holder))
}

// link has both the holder and the pool link to an undamaged file of a pack, if either has one or one is among others.
// That also refills a pool which was emptied because a backup had lost the hard links. If there is no such file, link
// returns format.ErrDamaged, and gives the holder a flawed one if it can.
func (p *Pool) link(holder string, want format.Pack, others ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	held, pooled := heldPath(holder, want.ID), p.path(want.ID)
	source, problem := p.bestOf(want, append([]string{held, pooled}, others...))
	if source == "" {
		return problem
	}
	if source != held {
		if err := os.Mkdir(filepath.Dir(held), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
		if err := errors.Join(relink(source, held), p.collectDamagedLocked(want.ID)); err != nil {
			return err
		}
	}
	if problem == nil && p.inspect(pooled, want) != nil {
		p.forgetLocked(want.ID)
		// The holder has what it needs. If this fails, as on a full disk, new trees store their chunks again.
		if relink(held, pooled) == nil {
			p.scopeLocked(tagOf(want.ID)).unread[want.ID] = true
		}
	}
	return problem
}

// bestOf returns the first path that has a pack undamaged. Otherwise it returns what is wrong, with the first path whose
// file is only flawed, if there is one.
func (p *Pool) bestOf(want format.Pack, paths []string) (best string, problem error) {
	for _, path := range paths {
		switch err := p.inspect(path, want); {
		case err == nil:
			return path, nil
		case !errors.Is(err, format.ErrDamaged):
			return "", err
		case best == "" && errors.Is(err, errFlawed):
			best, problem = path, err
		case problem == nil:
			problem = err
		}
	}
	return best, problem
}

// relink makes a hard link in place of any file that has the name.
func relink(source, name string) error {
	err := os.Link(source, name)
	if errors.Is(err, os.ErrExist) {
		if err = os.Remove(name); err == nil {
			err = os.Link(source, name)
		}
	}
	return err
}

// Release removes a holder's links, and frees the packs that nothing else has. It can be repeated.
func (p *Pool) Release(holder string) error {
	dir := filepath.Join(holder, format.PacksDir)
	files, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, file := range files {
		if id := file.Name(); format.ValidPackID(id) {
			// Under the lock, the link cannot go while link is using it as a source.
			p.mu.Lock()
			failure := removeIfPresent(filepath.Join(dir, id))
			p.mu.Unlock()
			err = errors.Join(err, failure, p.collect(id))
		}
	}
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		return fmt.Errorf("release packs: %w", err)
	}
	return nil
}
