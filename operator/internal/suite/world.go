package suite

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/condition"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/manifest"
)

const (
	ns = v1alpha1.DefaultNamespace
	// patience only ends a test that would otherwise hang.
	patience = 5 * time.Minute
)

// world is one store, one worker, and the operator that presently runs on them.
type world struct {
	testing.TB
	*require.Assertions
	ctx    context.Context
	store  store.Store
	worker *standin.Worker
	// config is what the next start uses.
	config   operator.Config
	operator atomic.Pointer[operator.Operator]
	socket   string
	client   *control.Client
	router   *httptest.Server
	log      *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newWorld(t testing.TB, newStore NewStore) *world {
	w := &world{TB: t, Assertions: require.New(t), ctx: t.Context(), store: newStore(t), worker: standin.New(t), log: &logBuffer{}}
	if _, benchmark := t.(*testing.B); !benchmark {
		var cancel context.CancelFunc
		w.ctx, cancel = context.WithTimeout(w.ctx, patience)
		t.Cleanup(cancel)
	}
	// With an hour's back-off, a retry that a test sees was caused by a change.
	w.config = operator.Config{
		Store: w.store, Deletions: &deletions{}, Platform: operator.Machine("stand-in", w.worker.Client), BuildRetry: time.Hour, PolicyTimeout: time.Hour,
		Logger: slog.New(slog.NewTextHandler(w.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}

	// A test's own directory can be too long for a socket's path.
	dir, err := os.MkdirTemp("", "sluice")
	w.NoError(err)
	listener, err := net.Listen("unix", filepath.Join(dir, "control"))
	w.NoError(err)
	server := &http.Server{Handler: w.handler(func(o *operator.Operator) http.Handler { return o.Control() }), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	w.socket = listener.Addr().String()
	w.client = control.Dial(w.socket)

	w.router = httptest.NewUnstartedServer(w.handler((*operator.Operator).Router))
	w.router.Config.Protocols = new(http.Protocols)
	w.router.Config.Protocols.SetHTTP1(true)
	w.router.Config.Protocols.SetUnencryptedHTTP2(true)
	w.router.Start()
	w.start()
	t.Cleanup(func() {
		w.stop()
		w.router.CloseClientConnections()
		w.router.Close()
		server.Close()
		os.RemoveAll(dir)
		if t.Failed() {
			t.Log(w.log.String())
		}
	})
	return w
}

func (w *world) handler(of func(*operator.Operator) http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, req *http.Request) { of(w.operator.Load()).ServeHTTP(out, req) })
}

func (w *world) start() {
	o, err := operator.New(w.config)
	w.NoError(err)
	w.NoError(o.Start(w.ctx))
	w.operator.Store(o)
}

func (w *world) stop() { w.operator.Load().Stop() }

func (w *world) restart() {
	w.stop()
	w.start()
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for !holds() {
		select {
		case <-w.ctx.Done():
			w.Fatalf("never happened: %s", what)
		case <-time.After(time.Millisecond):
		}
	}
}

// background runs a call that blocks. The returned function waits for it and requires that it succeeded.
func (w *world) background(call func() error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() {
		w.Helper()
		w.NoError(<-done)
	}
}

// gate blocks the calls about one subject, or about all for "", until open is called.
type gate struct {
	waiting atomic.Int32
	open    func()
}

func (w *world) block(point, subject string) *gate {
	opened := make(chan struct{})
	g := &gate{open: sync.OnceFunc(func() { close(opened) })}
	w.Cleanup(g.open)
	w.worker.Inject(point, func(ctx context.Context, about string) error {
		if !strings.HasPrefix(about, subject) {
			return nil
		}
		g.waiting.Add(1)
		defer g.waiting.Add(-1)
		return standin.Until(ctx, opened)
	})
	return g
}

func (w *world) reached(g *gate) {
	w.Helper()
	w.eventually("a call reaches the gate", func() bool { return g.waiting.Load() > 0 })
}

func (w *world) refuse(point string, err error) {
	w.worker.Inject(point, func(context.Context, string) error { return err })
}

func document(kind v1alpha1.Kind, name, body string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", kind.GroupVersionKind().GroupVersion(), kind, name, body)
}

func secret(name, value string) string {
	return document(v1alpha1.KindSecret, name, "stringData: {token: "+value+"}")
}

// egress returns a policy. A destination is a host or a YAML object.
func egress(name string, destinations ...string) string {
	var list []string
	for _, destination := range destinations {
		if !strings.HasPrefix(destination, "{") {
			destination = fmt.Sprintf("{origin: %q}", "https://"+destination)
		}
		list = append(list, destination)
	}
	return document(v1alpha1.KindEgressPolicy, name, "spec: {destinations: ["+strings.Join(list, ", ")+"]}")
}

func authenticated(host, secret string) string {
	return fmt.Sprintf(`{origin: "https://%s", authentication: {header: Authorization, secretKeyRef: {name: %s, key: token}}}`, host, secret)
}

// template returns a SandboxTemplate. env is KEY=VALUE pairs with spaces between, and fields are more of its spec.
func template(name, env string, fields ...string) string {
	var variables []string
	for pair := range strings.FieldsSeq(env) {
		key, value, _ := strings.Cut(pair, "=")
		variables = append(variables, fmt.Sprintf("{name: %s, value: %q}", key, value))
	}
	containers := fmt.Sprintf("containers: [{name: app, image: example.com/%s, readyz: {tcpSocket: {port: 8080}}, env: [%s]}]", name, strings.Join(variables, ", "))
	return document(v1alpha1.KindSandboxTemplate, name, "spec: {"+strings.Join(append(fields, containers), ", ")+"}")
}

const pinnedModel = `model: {baseURL: "https://llm.test/v1", authentication: {header: Authorization, secretKeyRef: {name: llm, key: token}}}`

// agent returns an Agent on the template "base".
func agent(name string, fields ...string) string {
	return document(v1alpha1.KindAgent, name, "spec: {"+strings.Join(append(fields, "templateRef: {name: base}"), ", ")+"}")
}

func uses(policies ...string) string {
	return "egressPolicyRefs: [{name: " + strings.Join(policies, "}, {name: ") + "}]"
}

func (w *world) parse(documents ...string) []v1alpha1.Object {
	w.Helper()
	read, err := manifest.Read([]string{"-"}, strings.NewReader(strings.Join(documents, "")), ns)
	w.NoError(err)
	var objs []v1alpha1.Object
	for _, doc := range read {
		objs = append(objs, doc.Object)
	}
	return objs
}

// apply returns once the documents are in force.
func (w *world) apply(documents ...string) []*servicev1.Applied {
	w.Helper()
	applied, err := w.client.Apply(w.ctx, w.parse(documents...), control.ApplyOptions{Wait: true})
	w.NoError(err)
	return applied
}

// submit is apply without the wait.
func (w *world) submit(documents ...string) {
	w.Helper()
	_, err := w.client.Apply(w.ctx, w.parse(documents...), control.ApplyOptions{})
	w.NoError(err)
}

func (w *world) key(ref string) store.Key {
	word, name, _ := strings.Cut(ref, "/")
	kind, err := v1alpha1.ParseKind(word)
	w.NoError(err)
	return store.Key{Kind: kind, Namespace: ns, Name: name}
}

func (w *world) remove(ref string) {
	w.Helper()
	w.NoError(w.tryDelete(w.key(ref).Kind, w.key(ref).Name, true))
}

func (w *world) exists(ref string) bool { return w.store.Get(w.key(ref)) != nil }

func (w *world) source(ref string) *v1alpha1.SourceStatus {
	return store.Get[v1alpha1.Source](w.store, w.key(ref)).SourceStatus()
}

func (w *world) actor(name string) *v1alpha1.Actor {
	return store.Get[*v1alpha1.Actor](w.store, w.key("actor/"+name))
}

func (w *world) condition(ref, conditionType string) metav1.Condition {
	return condition.Get(v1alpha1.ConditionsOf(w.store.Get(w.key(ref))), conditionType)
}

// await returns a condition once it has this reason for the object's present generation.
func (w *world) await(ref, conditionType, reason string) (found metav1.Condition) {
	w.Helper()
	w.eventually(fmt.Sprintf("%s of %s is %s", conditionType, ref, reason), func() bool {
		obj := w.store.Get(w.key(ref))
		found = condition.Get(v1alpha1.ConditionsOf(obj), conditionType)
		return found.Reason == reason && found.ObservedGeneration == obj.GetGeneration()
	})
	return found
}

func (w *world) ready(ref string) {
	w.Helper()
	w.await(ref, v1alpha1.ConditionReady, v1alpha1.ReasonReady)
}

func (w *world) tryCreate(name, source string, state v1alpha1.ActorState) error {
	key := w.key(source)
	_, err := w.client.Create(w.ctx, &servicev1.CreateActorRequest{
		Namespace: ns, Name: name, SourceKind: string(key.Kind), SourceName: key.Name, Suspended: state == v1alpha1.StateSuspended,
	})
	return err
}

func (w *world) create(source string, names ...string) {
	w.Helper()
	for _, name := range names {
		w.NoError(w.tryCreate(name, source, v1alpha1.StateRunning))
	}
}

// createMany makes actors PREFIX0 and onward, several at a time, and returns their names.
func (w *world) createMany(source, prefix string, n int, state v1alpha1.ActorState) []string {
	w.Helper()
	var group errgroup.Group
	group.SetLimit(64)
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
		group.Go(func() error { return w.tryCreate(names[i], source, state) })
	}
	w.NoError(group.Wait())
	return names
}

func (w *world) suspend(name string) {
	w.Helper()
	_, _, err := w.client.Suspend(w.ctx, ns, name)
	w.NoError(err)
}

func (w *world) resume(name string) {
	w.Helper()
	w.NoError(w.tryResume(name))
}

func (w *world) notReady(err error, reason string) string {
	w.Helper()
	var failed *failure.Error
	w.ErrorAs(err, &failed)
	w.Equal(reason, failed.Reason, failed.Message)
	return failed.Message
}

func (w *world) sandbox(name string) *standin.Sandbox {
	w.Helper()
	sandbox := w.worker.Sandbox(name)
	w.NotNil(sandbox, "%s has no sandbox", name)
	return sandbox
}

// reaches reports whether the worker would let a running actor fetch https://TARGET.
func (w *world) reaches(name, target string) bool {
	w.Helper()
	return w.sandbox(name).Decide("https://" + target).Allowed
}

func hostOf(name string) string { return name + "." + ns + "." + operator.DefaultDomain }

// answer is a whole response from the router.
type answer struct {
	status int
	body   string
}

func (w *world) send(host, body string, headers ...string) (answer, error) {
	req, err := http.NewRequestWithContext(w.ctx, http.MethodPost, w.router.URL, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Host = host
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := w.router.Client().Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return answer{status: resp.StatusCode, body: string(data)}, err
}

func (w *world) request(host string, headers ...string) answer {
	w.Helper()
	got, err := w.send(host, "", headers...)
	w.NoError(err)
	return got
}

// count has an actor serve a request, and requires that it has then served n in its life.
func (w *world) count(name string, n int) {
	w.Helper()
	w.Equal(answer{http.StatusOK, fmt.Sprint(name, " ", n)}, w.request(hostOf(name)))
}

// writes counts the changes of objects of one kind, or of all for "", from now on.
func (w *world) writes(kind v1alpha1.Kind) *atomic.Int32 {
	var n atomic.Int32
	w.Cleanup(w.store.Watch(func(change store.Change) {
		if kind == "" || v1alpha1.KindOf(change.Object()) == kind {
			n.Add(1)
		}
	}))
	return &n
}
