// Package artifact fetches pinned content from git, OCI registries and S3 into a directory that is safe to mount in a
// sandbox. It trusts neither the servers nor the content.
package artifact

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"github.com/sluice-dev/sluice/runtime/internal/diskspace"
	"github.com/sluice-dev/sluice/runtime/internal/oci"
)

// Limits bounds one artifact. A zero field takes its default.
type Limits struct {
	// Bytes bounds the total size of the unpacked files. The default is 1 GiB.
	Bytes int64
	// Entries bounds the number of files, directories and links. The default is 100,000.
	Entries int
	// DownloadBytes bounds all that servers send. The default is 1 GiB.
	DownloadBytes int64
}

func (l Limits) withDefaults() Limits {
	return Limits{
		Bytes:         cmp.Or(l.Bytes, 1<<30),
		Entries:       cmp.Or(l.Entries, 100_000),
		DownloadBytes: cmp.Or(l.DownloadBytes, 1<<30),
	}
}

// Fetcher fetches artifacts. Any number of fetches can run at once.
type Fetcher struct {
	// Transport carries all traffic, and is required. It need not follow redirects.
	Transport http.RoundTripper
	// InsecureRegistries lists the registries, as HOST or HOST:PORT, that may speak plain HTTP. Those on loopback
	// always may.
	InsecureRegistries []string
	// OwnLogins, unless nil, gives the machine's own logins, with which an OCI artifact that has no credentials is read
	// as an image would be. Git and S3 artifacts never get the machine's: their authors choose the server, and its
	// identity can read every actor's snapshots.
	OwnLogins func() oci.OwnLogins
	Limits    Limits
	// Failures, unless nil, keeps a fetch from being repeated while its content is bad or the disk has no room for it.
	Failures *Failures
}

// Failures is what fetches remember of each other. Its zero value is ready.
type Failures = diskspace.Failures

// fetch is the state of one call of Fetch. Every source is downloaded whole before it is unpacked, so that a fault of
// the network is never taken for a fault of the content.
type fetch struct {
	creds   Credentials
	own     func() oci.OwnLogins
	limits  Limits
	network *network
	// download is the path of the file that holds the pack, layer or object in hand.
	download string
	// downloading is true from the start of a layer's download until it is whole and verified.
	downloading bool
	tree        *tree
}

// Fetch verifies an artifact and unpacks it as dest, which must not exist. The result is readable by all, and holds
// only directories, plain files and links that stay inside it. The work is done in a hidden directory in dest's parent,
// which must exist, and on failure nothing is left.
//
// Bad content gives an *InvalidError and a refusal by a server gives a *StatusError. An error of the Transport stays
// reachable with errors.As.
func (f Fetcher) Fetch(ctx context.Context, spec Spec, creds Credentials, dest string) error {
	if err := spec.validate(); err != nil {
		return present("", &InvalidError{err.Error()}, creds)
	}
	if err := f.fetch(ctx, spec, creds, filepath.Clean(dest)); err != nil {
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = ctx.Err()
		}
		return present("fetch "+spec.source()+": ", err, creds)
	}
	return nil
}

func (f Fetcher) fetch(ctx context.Context, spec Spec, creds Credentials, dest string) (err error) {
	if f.Transport == nil {
		return errors.New("the fetcher has no transport")
	}
	if err := creds.check(spec); err != nil {
		return err
	}
	if _, err := os.Lstat(dest); err == nil {
		return fmt.Errorf("%s: %w", dest, fs.ErrExist)
	}
	limits, disk := f.Limits.withDefaults(), diskspace.Disk(filepath.Dir(dest))
	failures, key := cmp.Or(f.Failures, &Failures{}), failureKey(spec, creds, limits)
	if err := failures.Check(key, disk); err != nil {
		if invalid, ok := errors.AsType[*InvalidError](err); ok {
			return &InvalidError{invalid.Reason} // Each caller changes its own.
		}
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dest), ".fetch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel() // Ends any response that a library left open.

	tree, err := newTree(filepath.Join(scratch, "tree"), limits, disk)
	if err != nil {
		return err
	}
	defer tree.close()
	run := fetch{
		creds:    creds,
		own:      f.OwnLogins,
		limits:   limits,
		network:  &network{next: f.Transport, limit: limits.DownloadBytes},
		download: filepath.Join(scratch, "download"),
		tree:     tree,
	}
	defer func() {
		// Until pinned content is being unpacked, the server may yet be given what it lacks.
		if invalid, ok := errors.AsType[*InvalidError](err); ok && tree.entries > 0 && !run.downloading {
			failures.Record(key, scratch, &InvalidError{invalid.Reason}, true)
		} else {
			failures.Record(key, scratch, err, false)
		}
	}()
	switch {
	case spec.Git != nil:
		err = run.git(ctx, *spec.Git, spec.subdirectory())
	case spec.OCI != nil:
		err = run.oci(ctx, *spec.OCI, f.InsecureRegistries)
	default:
		err = run.s3(ctx, *spec.S3)
	}
	if err != nil {
		return err
	}
	return tree.publish(ctx, spec.subdirectory(), dest)
}

// failureKey covers the credentials, so that nobody learns of content from a fetch that they could not make.
func failureKey(spec Spec, creds Credentials, limits Limits) string {
	source, _ := json.Marshal(spec) // It has only strings.
	sum := sha256.Sum256(fmt.Appendf(source, "%v %q %q", limits, creds.DockerConfig,
		[]string{creds.Username, creds.Password, creds.AccessKeyID, creds.SecretAccessKey, creds.SessionToken}))
	return string(sum[:])
}

// save replaces the download with the content of r.
func (f *fetch) save(r io.Reader) error {
	file, err := os.Create(f.download)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, f.tree.disk.Reader(r))
	return errors.Join(err, file.Close())
}

// downloaded is the download, open for reading until its context ends.
type downloaded struct {
	file *os.File
	*io.SectionReader
}

func (f *fetch) open(ctx context.Context) (*downloaded, error) {
	f.downloading = false
	file, err := os.Open(f.download)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &downloaded{file, io.NewSectionReader(cancellable{ctx, file}, 0, info.Size())}, nil
}

func (d *downloaded) Close() error { return d.file.Close() }

// fromStart returns a reader with a position of its own.
func (d *downloaded) fromStart() *io.SectionReader {
	return io.NewSectionReader(d, 0, d.Size())
}

type cancellable struct {
	ctx  context.Context
	file *os.File
}

func (c cancellable) ReadAt(p []byte, offset int64) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.file.ReadAt(p, offset)
}
