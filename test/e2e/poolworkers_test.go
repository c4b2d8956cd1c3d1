package e2e_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/egress/trust"
	"github.com/sluice-dev/sluice/internal/pki"
	"github.com/sluice-dev/sluice/operator/records"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
	"github.com/sluice-dev/sluice/test/fixture/front"
	"github.com/sluice-dev/sluice/test/fixture/ociimage"
	"github.com/sluice-dev/sluice/test/fixture/registry"
	"github.com/sluice-dev/sluice/test/fixture/rig"
	"github.com/sluice-dev/sluice/test/fixture/s3server"
)

// workerPool is `sluice worker` processes that share a bucket. The test is their operator and their router.
type workerPool struct {
	t      *testing.T
	ca     *pki.CA
	bucket *s3server.Server
	// down makes the bucket refuse every request.
	down  atomic.Bool
	flags []string
	image string
	// logs is the installation's directory in the bucket.
	logs string
}

func newWorkerPool(t *testing.T) *workerPool {
	t.Parallel()
	p := &workerPool{t: t}
	p.bucket = s3server.Start(t, s3server.Options{AccessKeyID: "tester", SecretAccessKey: "opensesame", Options: front.Options{
		Wrap: func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if p.down.Load() {
					w.WriteHeader(http.StatusForbidden)
					return
				}
				next.ServeHTTP(w, req)
			})
		},
	}})
	p.bucket.MakeBucket(t, "state")
	images := registry.Start(t, registry.Options{})
	p.image = images.Push(t, "app:1", ociimage.New(t, v1.Config{}, ociimage.Program(t, "workload", filepath.Join(rig.RootFS(), "workload")),
		ociimage.Program(t, "bin/cat", filepath.Join(rig.RootFS(), "bin", "busybox")), ociimage.Symlink("bin/tee", "cat")))

	var err error
	p.ca, err = pki.NewCA()
	require.NoError(t, err)
	gatewayRoot, err := trust.LoadOrCreate(filepath.Join(t.TempDir(), "ca"))
	require.NoError(t, err)
	p.logs = "sluice/logs/" + string(gatewayRoot.FirstID()) + "/"
	operator := httptest.NewUnstartedServer(pki.Handler(p.ca, gatewayRoot, func(_ context.Context, token string) (pki.Identity, error) {
		return workerIdentity(token), nil
	}))
	operator.Listener = tls.NewListener(operator.Listener, p.ca.Local(pki.Identity{Role: pki.Operator}).OpenTLS())
	operator.Start()
	t.Cleanup(operator.Close)
	root := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(root, p.ca.RootPEM(), 0o600))
	registryHost, _, _ := strings.Cut(p.image, "/")
	p.flags = []string{
		"--operator", "https://" + operator.Listener.Addr().String(), "--operator-ca", root, "--listen", "127.0.0.1:0",
		"--snapshot-store", "s3://state/sluice?region=us-east-1&endpoint=" + p.bucket.URL, "--insecure-registry", registryHost,
	}
	return p
}

func workerIdentity(name string) pki.Identity {
	return pki.Identity{Role: pki.Worker, Namespace: "sluice-system", Name: name, UID: name, Pool: true}
}

// poolWorker is called as by the operator. router has only the router's rights.
type poolWorker struct {
	controlPlane
	*rig.Rig
	process *rig.Process
	router  *grpc.ClientConn
}

// start starts a worker on a new state directory, as in a new pod.
func (p *workerPool) start(flags ...string) *poolWorker {
	r := rig.New(p.t)
	r.SweepOnFailure()
	r.Env = append(r.Env, "AWS_ACCESS_KEY_ID=tester", "AWS_SECRET_ACCESS_KEY=opensesame")
	return p.startOn(r, flags...)
}

func (p *workerPool) startOn(r *rig.Rig, flags ...string) *poolWorker {
	process := r.Start(slices.Concat([]string{"worker", "--token-file", r.File("token", "w")}, r.HostFlags, p.flags, flags)...)
	process.AwaitOutput(`"msg":"serving"`)
	address := regexp.MustCompile(`"listen":"([^"]+)"`).FindStringSubmatch(process.Output())[1]
	dial := func(role pki.Role) *grpc.ClientConn {
		conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(credentials.NewTLS(p.ca.Local(pki.Identity{Role: role}).ClientTLS(workerIdentity("w")))))
		require.NoError(p.t, err)
		p.t.Cleanup(func() { conn.Close() })
		return conn
	}
	return &poolWorker{controlPlane{workerv1.NewWorkerClient(dial(pki.Operator)), p.t, p.t.Context()}, r, process, dial(pki.Router)}
}

// objects returns the keys below a directory of the logs in the bucket.
func (p *workerPool) objects(dir string) (keys []string) {
	for object := range p.bucket.Client.ListObjectsIter(p.t.Context(), "state", minio.ListObjectsOptions{Prefix: p.logs + dir, Recursive: true}) {
		require.NoError(p.t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

func ownerIn(namespace string) *workerv1.Owner {
	return &workerv1.Owner{Namespace: namespace, Kind: "Actor", Name: "a1"}
}

// runOnce runs the actor a1 of a namespace, which is denied a host, says so and exits. Its id is the namespace.
func (p *workerPool) runOnce(w *poolWorker, namespace, host string) {
	request := runRequest(namespace, nil, "-fetch", "http://"+host)
	request.Activation.Namespace, request.Activation.Name, request.Activation.Uid = namespace, "a1", namespace+"-uid"
	request.Containers[0].Image = p.image
	ended, err := w.Run(w.ctx, request)
	require.NoError(p.t, err)
	require.Equal(p.t, "StartupFetchFailed", ended.GetReason(), ended.GetMessage())
}

// sources are what the service reads while these workers are left.
func sources(workers ...*poolWorker) map[string]workerv1.WorkerClient {
	clients := map[string]workerv1.WorkerClient{}
	for _, w := range workers {
		clients[w.StateDir] = w.WorkerClient
	}
	return records.WithArchive(clients)
}

// hostsInOutput returns the hosts that an id's output complains of, sorted.
func (p *workerPool) hostsInOutput(id string, workers ...*poolWorker) (hosts []string) {
	for _, source := range sources(workers...) {
		stream, err := source.Logs(p.t.Context(), &workerv1.LogsRequest{Id: id})
		require.NoError(p.t, err)
		for line := range strings.Lines(readStream(p.t, stream, (*workerv1.LogEntry).GetData)) {
			if host := regexp.MustCompile(`\w+\.test`).FindString(line); host != "" {
				hosts = append(hosts, host)
			}
		}
	}
	return slices.Sorted(slices.Values(hosts))
}

// hostsInAudit returns the hosts whose addresses were first asked for in an audit log, sorted.
func (p *workerPool) hostsInAudit(request *workerv1.EgressRequest, workers ...*poolWorker) (hosts []string) {
	for _, source := range sources(workers...) {
		stream, err := source.Egress(p.t.Context(), request)
		for err == nil {
			var message *workerv1.EgressRecord
			var record audit.Record
			if message, err = stream.Recv(); err == nil {
				require.NoError(p.t, json.Unmarshal(message.GetJson(), &record))
			}
			if record.QueryType == "A" && record.Count == 0 {
				hosts = append(hosts, record.Host)
			}
		}
		require.True(p.t, errors.Is(err, io.EOF) || status.Code(err) == codes.NotFound, err)
	}
	return slices.Sorted(slices.Values(hosts))
}

func TestLogsOutlastTheirWorkers(t *testing.T) {
	p := newWorkerPool(t)
	rarely, often := []string{"--log-upload-interval", "1h"}, []string{"--log-upload-interval", "100ms"}
	replaced := p.start(rarely...)
	p.runOnce(replaced, "team", "one.test")
	p.runOnce(replaced, "rival", "theirs.test")
	assert.Empty(t, p.objects(""), "an activation uploads nothing")
	for _, method := range []string{"Exec", "Logs", "Egress", "ListAuditLogs", "DescribeArchive", "List"} {
		err := replaced.router.Invoke(t.Context(), "/"+workerv1.Worker_ServiceDesc.ServiceName+"/"+method, &workerv1.ListRequest{}, &workerv1.ListResponse{})
		assert.Equal(t, codes.PermissionDenied, status.Code(err), "the router calls %s", method)
	}
	// The last upload outlasts a short outage.
	p.down.Store(true)
	require.NoError(t, replaced.process.Process.Signal(syscall.SIGTERM))
	replaced.process.AwaitOutput("the last upload of the logs has failed")
	p.down.Store(false)
	require.Zero(t, replaced.process.Wait().Code)

	lost, first, second := p.start(often...), p.start(often...), p.start(rarely...)
	p.runOnce(lost, "team", "two.test")
	p.runOnce(first, "team", "three.test")
	p.runOnce(second, "team", "four.test")
	team := &workerv1.EgressRequest{Id: "team"}
	lost.Eventually("the running workers have uploaded", func() bool {
		return len(p.hostsInOutput("team", second)) == 4 && len(p.hostsInAudit(team, second)) == 4
	})
	lost.process.Stop(syscall.SIGKILL)
	lost.Reboot()
	require.NoError(t, os.RemoveAll(lost.StateDir))
	// A worker that restarts on its files is the same writer.
	require.Zero(t, first.process.Stop(syscall.SIGTERM).Code)
	first = p.startOn(first.Rig, often...)

	all := []string{"four.test", "one.test", "three.test", "two.test"}
	assert.Equal(t, all, p.hostsInOutput("team", first, second), "each line shows once")
	assert.Equal(t, all, p.hostsInAudit(team, first, second))
	assert.Equal(t, []string{"theirs.test"}, p.hostsInAudit(&workerv1.EgressRequest{Owner: ownerIn("rival")}, first, second))
	stolen := ownerIn("rival")
	stolen.Uid = "team-uid"
	assert.Empty(t, p.hostsInAudit(&workerv1.EgressRequest{Owner: stolen}, first, second))

	purge := &workerv1.TerminateRequest{Id: "team", Purge: true}
	p.down.Store(true)
	_, err := first.Terminate(first.ctx, purge)
	assert.Len(t, status.Convert(err).Details(), 1, "the control plane is told to ask again: %v", err)
	p.down.Store(false)
	for _, w := range []*poolWorker{first, second} {
		require.Equal(t, codes.OK, codeOf(w.Terminate(w.ctx, purge)))
		require.Zero(t, w.process.Stop(syscall.SIGTERM).Code)
	}
	last := p.start(rarely...)
	assert.Empty(t, p.objects("output/team/"))
	assert.Empty(t, p.hostsInAudit(team, last))
	assert.Equal(t, all, p.hostsInAudit(&workerv1.EgressRequest{Owner: ownerIn("team")}, last), "the audit log is retained")
	assert.Equal(t, []string{"theirs.test"}, p.hostsInOutput("rival", last))

	p.start(append(often, "--audit-retention", "0")...)
	last.Eventually("only the other namespace's output, audit log and link are left", func() bool { return len(p.objects("")) == 3 })
	assert.Equal(t, []string{"theirs.test"}, p.hostsInAudit(&workerv1.EgressRequest{Id: "rival"}, last))
}

func TestAPoolsWorkerStartsBesideSandboxesThatItCannotAdopt(t *testing.T) {
	p := newWorkerPool(t)
	w := p.start()
	request := func(id, kind string) *workerv1.RunRequest {
		request := runRequest(id, nil)
		request.Activation.Kind, request.Activation.Epoch, request.Containers[0].Image = kind, 3, p.image
		return request
	}
	for id, kind := range map[string]string{"actor": "", "stale": "", "build": "Revision"} {
		require.Equal(t, codes.OK, codeOf(w.Run(w.ctx, request(id, kind))))
	}
	w.process.Stop(syscall.SIGKILL)
	records, _ := filepath.Glob(filepath.Join(w.StateDir, "sandboxes", "*", actorRecord))
	require.Len(t, records, 3)
	for _, record := range records {
		require.NoError(t, os.Truncate(record, 0))
	}

	w = p.startOn(w.Rig)
	watch, err := w.Watch(w.ctx, &workerv1.WatchRequest{})
	require.NoError(t, err)
	kept := w.awaitPhase(watch, "actor", workerv1.ActorStatus_FAILED)
	assert.Equal(t, "NotAdopted", kept.GetReason())
	assert.EqualValues(t, 3, kept.GetEpoch())
	assert.Equal(t, codes.AlreadyExists, codeOf(w.Run(w.ctx, request("actor", ""))))
	assert.Equal(t, codes.FailedPrecondition, codeOf(w.Terminate(w.ctx, &workerv1.TerminateRequest{Id: "actor"})))
	assert.Len(t, w.Processes("runsc-sandbox"), 2, "a golden build holds no work, and is not kept")
	assert.Equal(t, codes.OK, codeOf(w.Terminate(w.ctx, &workerv1.TerminateRequest{Id: "stale", BelowEpoch: 4})))
	assert.Equal(t, codes.OK, codeOf(w.Terminate(w.ctx, &workerv1.TerminateRequest{Id: "actor", Purge: true})))
	assert.Empty(t, w.Processes("runsc-sandbox"))
}
