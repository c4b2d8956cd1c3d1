package guest

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/internal/filecopy"
)

// impostor is an init that says the same whatever it is asked.
type impostor struct {
	net.Conn
	says io.Reader
}

func (i impostor) Read(to []byte) (int, error)  { return i.says.Read(to) }
func (impostor) Write(data []byte) (int, error) { return len(data), nil }
func (impostor) Close() error                   { return nil }
func (impostor) SetDeadline(time.Time) error    { return nil }

func clientOf(says []byte) Client {
	return Client{Dial: func(context.Context) (net.Conn, error) { return impostor{says: bytes.NewReader(says)}, nil }}
}

func message(kind messageType, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(appendHeader(nil, kind, len(body)), body...)
}

// FuzzProcessReplies holds the worker to its bounds, whatever comes back for a request about processes.
func FuzzProcessReplies(f *testing.F) {
	state := encode(wireState{ID: 1 << 31, PID: 5, Flags: flagEnded, Status: 9})
	f.Add(slices.Concat(message(typeAttached, encode(wireAttached{})), message(typeSkipped, encode(uint64(9))), message(typeStdout, []byte("out")),
		message(typeInputTaken, encode(uint64(3))), message(typeStderr), message(typeExited, state)))
	f.Add(slices.Concat(message(typeDescription, state, []byte(`{"command": ["a"], "started": "2027-01-01T00:00:00Z"}`)), message(typeDone)))
	f.Add(slices.Concat(message(typeStatLine, []byte("5 (a) R 1 5 5 0 0 0 0 0 0 0 1 2 3 4")), message(typeFamily, encode(wireFamily{1, 2, 1}))))
	f.Add(message(typeFailed, encode(wireFailure{uint32(unix.ECONNREFUSED), AtUser})))
	f.Add(appendHeader(nil, typeAttached, 1<<32-1))
	f.Fuzz(func(t *testing.T, says []byte) {
		c, ctx := clientOf(says), t.Context()
		listed, _ := c.List(ctx)
		require.LessOrEqual(t, len(listed), maxProcesses+1)
		activity, _ := c.Activity(ctx)
		require.GreaterOrEqual(t, activity.CPU, time.Duration(0))
		_, _ = c.DialLocal(ctx, 80)
		_ = c.Signal(ctx, 1, Signal{})
		p, err := c.Spawn(ctx, Command{Args: []string{"true"}})
		if err != nil {
			require.NotEmpty(t, err.Error())
			return
		}
		for event, err := p.Next(); err == nil; event, err = p.Next() {
			require.LessOrEqual(t, len(event.Output), chunkBytes)
			if event.Exit != nil {
				require.Less(t, uint(event.Exit.Code), uint(256))
			}
		}
		// No count that the init has given may hold a writer up once the attachment has ended.
		p.Close()
		_, _ = p.Write(make([]byte, 2*chunkBytes))
	})
}

func result(value int64, output ...[]byte) []byte {
	return message(typeReturn, encode(value), slices.Concat(output...))
}

func filled(output []byte) []byte { return result(int64(len(output)), output) }

func statOf(mode uint16, size uint64) []byte {
	stat, _ := binary.Append(nil, binary.NativeEndian, unix.Statx_t{Mode: mode, Size: size})
	return result(0, stat)
}

func listingOf(name string) []byte {
	entry := binary.NativeEndian.AppendUint16(make([]byte, 16), uint16(20+len(name)))
	return filled(append(append(append(entry, 0), name...), 0))
}

// FuzzFileReplies does the same for the calls on files. No name that comes back may lead out of what was asked for.
func FuzzFileReplies(f *testing.F) {
	dir, file := statOf(unix.S_IFDIR|0o755, 0), statOf(unix.S_IFREG|0o644, 2)
	event, _ := binary.Append(nil, binary.NativeEndian, unix.InotifyEvent{Wd: 1, Mask: unix.IN_CREATE | unix.IN_ISDIR, Len: 4})
	for _, name := range []string{"name", "../up", ""} {
		f.Add(slices.Concat(dir, result(4), listingOf(name), file, result(5), file, filled([]byte("hi")), result(0), filled(nil)))
		f.Add(slices.Concat(result(4), result(1), result(5), listingOf(name), file, filled(nil), result(0), result(1), filled(append(event, "sub\x00"...))))
	}
	f.Add(slices.Concat(result(4), statOf(unix.S_IFREG, 1<<40), filled([]byte("hi")), result(2), result(1<<30), result(9), result(1<<40)))
	f.Add(bytes.Repeat(result(0), 20))
	f.Fuzz(func(t *testing.T, says []byte) {
		with := func(work func(*Files)) {
			files, err := clientOf(append(message(typeDone), says...)).Files(t.Context(), User{})
			require.NoError(t, err)
			files.TakeWindow = func() (Window, bool) { return Window{Memory: make([]byte, WindowBytes)}, true }
			work(files)
			files.Close()
		}
		with(func(files *Files) {
			var packed bytes.Buffer
			if filecopy.Pack(&limited{&packed, 1 << 20}, files, "/top") != nil {
				return
			}
			archive := tar.NewReader(&packed)
			for header, err := archive.Next(); err == nil; header, err = archive.Next() {
				require.True(t, header.Name == "top" || strings.HasPrefix(header.Name, "top/") && filepath.IsLocal(header.Name), header.Name)
			}
		})
		with(func(files *Files) {
			if watcher, err := files.Watch("/top", true); err == nil {
				_ = watcher.Run(func(c Change) error {
					require.True(t, filepath.IsLocal(c.Path), c.Path)
					return nil
				})
			}
		})
		with(func(files *Files) {
			if content, err := files.Open("/top"); err == nil {
				_, _ = io.Copy(io.Discard, content)
				content.Close()
			}
		})
		with(func(files *Files) { _ = files.Remove("/top", true) })
		with(func(files *Files) { _ = files.WriteFile("/a/b", nil, bytes.NewReader(make([]byte, transferBytes+1))) })
		with(func(files *Files) { _ = filecopy.Extract(bytes.NewReader(sampleArchive), files, "/top") })
	})
}

var sampleArchive = func() []byte {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, kind := range []byte{tar.TypeDir, tar.TypeReg, tar.TypeSymlink, tar.TypeLink} {
		_ = writer.WriteHeader(&tar.Header{Name: "a/b", Linkname: "c", Typeflag: kind})
	}
	return archive.Bytes()
}()

// limited fails once it has taken enough.
type limited struct {
	to   io.Writer
	left int
}

func (l *limited) Write(data []byte) (int, error) {
	if l.left -= len(data); l.left < 0 {
		return 0, io.ErrShortWrite
	}
	return l.to.Write(data)
}
