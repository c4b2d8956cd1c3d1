package blob

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/sluice-dev/sluice/internal/cloud"
)

// partBytes is the memory that one upload takes, and with S3's 10,000 parts bounds a file at 156 GiB.
const partBytes = 16 << 20

const defaultTimeout = "20s"

// S3 is a Store below a prefix of a bucket, in S3 or a compatible service.
type S3 struct {
	client       minio.Core
	name, prefix string
}

// S3Options say how to reach a bucket. The zero value uses the system's roots and the proxy of the environment.
type S3Options struct {
	// ExtraRoots are PEM certificates to trust besides the system's.
	ExtraRoots []byte
	// Proxy is as in http.Transport.
	Proxy func(*http.Request) (*url.URL, error)
}

// OpenS3 takes s3://BUCKET[/PREFIX][?endpoint=URL][&region=REGION][&timeout=DURATION], and makes no request. The timeout
// is how long a request may make no progress.
//
// Credentials come from the AWS variables, the AWS credentials file, or the identity of the pod or the machine. Without
// any, every call fails and nothing is sent.
func OpenS3(location string, opts S3Options) (*S3, error) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "s3" || u.Host == "" || u.User != nil {
		return nil, errors.New("write it as s3://BUCKET/PREFIX?endpoint=URL&region=REGION, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query := u.Query()
	for key := range query {
		if key != "endpoint" && key != "region" && key != "timeout" {
			return nil, fmt.Errorf("%q is not one of its parameters, which are endpoint, region and timeout", key)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("its endpoint is not an http or https URL")
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	timeout, err := time.ParseDuration(cmp.Or(query.Get("timeout"), defaultTimeout))
	if err != nil || timeout <= 0 {
		return nil, errors.New("its timeout is not a duration above zero, such as 30s")
	}
	transport.Proxy, transport.DialContext, transport.ResponseHeaderTimeout = http.ProxyFromEnvironment, stallDialer(timeout), 0
	if opts.Proxy != nil {
		transport.Proxy = opts.Proxy
	}
	if secure && len(opts.ExtraRoots) > 0 {
		if transport.TLSClientConfig.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(opts.ExtraRoots)
	}
	identity := cloud.NewIdentity(transport)
	options := &minio.Options{
		Creds: identity.AWSCredentials(), Secure: secure, Transport: transport,
		Region: cmp.Or(query.Get("region"), os.Getenv("AWS_REGION")), MaxRetries: 4,
	}
	if isGoogle(endpoint) {
		options.Creds, options.Transport = forGoogle(transport, identity)
		options.Region = cmp.Or(options.Region, "auto") // Asking for it would need a right to the bucket besides its objects.
	}
	client, err := minio.New(endpoint.Host, options)
	if err != nil {
		return nil, err
	}
	return &S3{client: minio.Core{Client: client}, name: u.Host, prefix: strings.Trim(u.Path, "/")}, nil
}

func (s *S3) object(key string) string { return path.Join(s.prefix, key) }

// wrap names the object in an error, and makes it ErrNotFound or ErrUnavailable unless a local file caused it.
func (s *S3) wrap(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case minio.ToErrorResponse(err).Code == minio.NoSuchKey:
		err = ErrNotFound
	case !errors.As(err, new(*fs.PathError)):
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return fmt.Errorf("s3://%s/%s: %w", s.name, s.object(key), err)
}

// Put implements Store.
func (s *S3) Put(ctx context.Context, key string, content io.Reader, size int64) error {
	if err := validateKey(key); err != nil {
		return err
	}
	_, err := s.client.Client.PutObject(ctx, s.name, s.object(key), truncate(content, size), size, minio.PutObjectOptions{PartSize: partBytes})
	return s.wrap(key, err)
}

// truncate ends content after size bytes. It keeps random access, which the client needs to retry and to send parts in parallel.
func truncate(content io.Reader, size int64) io.Reader {
	if size == UnknownSize {
		return content
	}
	if file, ok := content.(interface {
		io.ReaderAt
		io.Seeker
	}); ok {
		if offset, err := file.Seek(0, io.SeekCurrent); err == nil {
			return io.NewSectionReader(file, offset, size)
		}
	}
	return io.LimitReader(content, size)
}

// Open implements Store, with one request.
func (s *S3) Open(ctx context.Context, key string, r Range) (io.ReadCloser, error) {
	if err := cmp.Or(validateKey(key), r.validate()); err != nil {
		return nil, err
	}
	var options minio.GetObjectOptions
	if r.Length > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-%d", r.Offset, r.Offset+r.Length-1))
	} else if r.Offset > 0 {
		options.Set("Range", fmt.Sprintf("bytes=%d-", r.Offset))
	}
	body, info, header, err := s.client.GetObject(ctx, s.name, s.object(key), options)
	switch {
	case minio.ToErrorResponse(err).StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return http.NoBody, nil
	case err != nil:
		return nil, s.wrap(key, err)
	case header.Get("Content-Range") == "" && (r.Offset > 0 || r.Length > 0 && info.Size > r.Length):
		// HTTP lets a server answer with the whole object, which the caller would take for the range.
		return nil, s.wrap(key, errors.Join(errors.New("the server ignored the requested range"), body.Close()))
	}
	return s3Body{body, s, key}, nil
}

// s3Body wraps the errors of a download that fails part of the way through.
type s3Body struct {
	io.ReadCloser
	store *S3
	key   string
}

func (b s3Body) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, b.store.wrap(b.key, err)
}

// Stat implements Store.
func (s *S3) Stat(ctx context.Context, key string) (Info, error) {
	if err := validateKey(key); err != nil {
		return Info{}, err
	}
	object, err := s.client.StatObject(ctx, s.name, s.object(key), minio.StatObjectOptions{})
	if err != nil {
		return Info{}, s.wrap(key, err)
	}
	return Info{Key: key, Size: object.Size, Modified: object.LastModified}, nil
}

// List implements Store. It leaves out objects whose names are not keys, such as the folder markers that consoles make.
func (s *S3) List(ctx context.Context, dir string, limit int) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		if err := validateKey(dir); err != nil {
			yield(Info{}, err)
			return
		}
		prefix, count := s.object(dir)+"/", 0
		for object := range s.client.ListObjectsIter(ctx, s.name, minio.ListObjectsOptions{Prefix: prefix, Recursive: true, MaxKeys: limit}) {
			if object.Err != nil {
				yield(Info{}, s.wrap(dir, object.Err))
				return
			}
			info := Info{Key: dir + "/" + strings.TrimPrefix(object.Key, prefix), Size: object.Size, Modified: object.LastModified}
			if validateKey(info.Key) != nil {
				continue
			}
			if count++; !yield(info, nil) || count == limit {
				return
			}
		}
		// The client ends a cancelled listing without an error, and it must not pass for a complete one.
		if err := ctx.Err(); err != nil {
			yield(Info{}, s.wrap(dir, err))
		}
	}
}

// Delete implements Store. For a missing object S3 answers 204, and Cloud Storage 404.
func (s *S3) Delete(ctx context.Context, key string) error {
	if err := validateKey(key); err != nil {
		return err
	}
	return ignoreNotFound(s.wrap(key, s.client.RemoveObject(ctx, s.name, s.object(key), minio.RemoveObjectOptions{})))
}
