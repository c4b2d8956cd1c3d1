package volume

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// Size is what a volume has room for, at least.
type Size struct{ Bytes, Inodes int64 }

const (
	blockBytes    = 4096
	inodeBytes    = 256
	maxJournalMiB = 16
	// features are named in full, since the defaults of a new mke2fs may be more than an older kernel mounts.
	features = "none,has_journal,extent,huge_file,large_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize,ext_attr,dir_index," +
		"filetype,sparse_super,sparse_super2"
)

// formatter returns the path of mke2fs. The PATH of a service or of sudo may lack its directory.
func formatter() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("an actor's files need mke2fs: install the package e2fsprogs")
}

// Format makes a new volume's file. That is sparse, and starts at a few hundred KiB whatever its size.
func Format(path string, size Size) error {
	program, err := formatter()
	if err != nil {
		return err
	}
	journalMiB := min(max(size.Bytes>>26, 4), maxJournalMiB)
	// The last term is for the bitmaps, the group descriptors, and the block group that mke2fs may drop as too small.
	total := size.Bytes + size.Inodes*inodeBytes + journalMiB<<20 + size.Bytes/100 + 16<<20
	if err := create(path, total/blockBytes*blockBytes, nil); err != nil {
		return err
	}
	cmd := exec.Command(program, "-q", "-F", "-t", "ext4", "-O", features, "-m", "0", "-b", strconv.Itoa(blockBytes),
		"-I", strconv.Itoa(inodeBytes), "-N", strconv.FormatInt(size.Inodes, 10), "-J", fmt.Sprintf("size=%d", journalMiB),
		"-E", "num_backup_sb=0,lazy_itable_init=1,lazy_journal_init=1,nodiscard", path)
	cmd.Env = []string{"LC_ALL=C"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("mke2fs: %w: %s", err, bytes.TrimSpace(output)), os.Remove(path))
	}
	return nil
}

// extent is a part of a volume's file that is not all zeros.
type extent struct {
	offset int64
	data   []byte
}

func create(path string, length int64, extents []extent) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = file.Truncate(length)
	for i := 0; i < len(extents) && err == nil; i++ {
		_, err = file.WriteAt(extents[i].data, extents[i].offset)
	}
	return errors.Join(err, file.Close())
}

// maxTemplates bounds the memory of Templates.
const maxTemplates = 32

// Templates makes volumes by copying an empty one, which is thirty times quicker than Format. The copies share a UUID, so
// no two may be lower layers of one overlay. The zero value is ready, and safe for concurrent use.
type Templates struct {
	mu     sync.Mutex
	bySize map[Size]*template
}

type template struct {
	length  int64
	extents []extent
}

// Format is like the function of that name.
func (t *Templates) Format(path string, size Size) error {
	t.mu.Lock()
	known := t.bySize[size]
	if known != nil {
		t.mu.Unlock()
		return create(path, known.length, known.extents)
	}
	defer t.mu.Unlock()
	if err := Format(path, size); err != nil {
		return err
	}
	made, err := readTemplate(path)
	if err != nil {
		return fmt.Errorf("read a new volume: %w", err)
	}
	if t.bySize == nil || len(t.bySize) >= maxTemplates {
		t.bySize = map[Size]*template{}
	}
	t.bySize[size] = made
	return nil
}

func readTemplate(path string) (*template, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	t := &template{}
	if t.length, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	var block, zeros [blockBytes]byte
	for offset := int64(0); ; offset += blockBytes {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); err == nil {
			offset -= offset % blockBytes
			_, err = file.ReadAt(block[:], offset)
		}
		switch last := len(t.extents) - 1; {
		case errors.Is(err, unix.ENXIO):
			return t, nil
		case err != nil:
			return nil, err
		case block == zeros:
		case last >= 0 && t.extents[last].offset+int64(len(t.extents[last].data)) == offset:
			t.extents[last].data = append(t.extents[last].data, block[:]...)
		default:
			t.extents = append(t.extents, extent{offset, bytes.Clone(block[:])})
		}
	}
}
