package blob

import (
	"context"
	"io"
	"iter"
	"strings"
)

// Sub returns the part of a store that lies below a directory.
func Sub(s Store, dir string) Store { return sub{s, dir + "/"} }

// sub joins keys without cleaning them, so that its parent refuses one that would leave the directory.
type sub struct {
	parent Store
	prefix string
}

func (s sub) Put(ctx context.Context, key string, content io.Reader, size int64) error {
	return s.parent.Put(ctx, s.prefix+key, content, size)
}

func (s sub) Open(ctx context.Context, key string, r Range) (io.ReadCloser, error) {
	return s.parent.Open(ctx, s.prefix+key, r)
}

func (s sub) Stat(ctx context.Context, key string) (Info, error) {
	info, err := s.parent.Stat(ctx, s.prefix+key)
	info.Key = strings.TrimPrefix(info.Key, s.prefix)
	return info, err
}

func (s sub) List(ctx context.Context, dir string, limit int) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		for info, err := range s.parent.List(ctx, s.prefix+dir, limit) {
			if info.Key = strings.TrimPrefix(info.Key, s.prefix); !yield(info, err) {
				return
			}
		}
	}
}

func (s sub) Delete(ctx context.Context, key string) error { return s.parent.Delete(ctx, s.prefix+key) }
