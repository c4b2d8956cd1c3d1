package journal

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
)

// position is a place in the journal. It survives a rotation, because it names the file by its generation.
type position struct {
	generation int
	offset     int64
}

// segment is an open file, and how far it held whole writes when it was opened.
type segment struct {
	file *os.File
	from position
	size int64
}

// Read calls each for every line, oldest first. With follow, it goes on until the context ends or the journal is
// closed. A reader so slow that its lines are rotated away skips them.
func (j *Journal) Read(ctx context.Context, follow bool, each func(line []byte) error) error {
	at := position{generation: -1}
	for {
		segments, wake, err := j.since(at, follow)
		for _, s := range segments {
			if err == nil {
				err = s.read(each)
			}
			s.file.Close()
			at = position{s.from.generation, s.size}
		}
		if err != nil || wake == nil {
			return err
		}
		select {
		case <-wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// since opens what lies after at. The channel is closed when there is more, and is nil when there will be none.
func (j *Journal) since(at position, follow bool) (segments []segment, wake <-chan struct{}, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flush()
	for i, path := range []string{j.path + ".1", j.path} {
		from := position{generation: j.generation - 1 + i}
		if from.generation < at.generation {
			continue
		}
		if from.generation == at.generation {
			from = at
		}
		file, err := os.Open(path)
		if errors.Is(err, os.ErrNotExist) {
			continue
		}
		if err != nil {
			return segments, nil, err
		}
		size, err := file.Seek(0, io.SeekEnd)
		segments = append(segments, segment{file, from, size})
		if err != nil {
			return segments, nil, err
		}
	}
	if !follow || j.closed {
		return segments, nil, nil
	}
	if j.wake == nil {
		j.wake = make(chan struct{})
	}
	return segments, j.wake, nil
}

func (s segment) read(each func([]byte) error) error {
	lines := bufio.NewReader(io.NewSectionReader(s.file, s.from.offset, s.size-s.from.offset))
	for {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && len(line) > 1 {
			err = each(line[:len(line)-1])
		}
		if err != nil {
			return err
		}
	}
}
