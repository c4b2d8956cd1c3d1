package suite

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/sluice-dev/sluice/internal/failure"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
	"github.com/sluice-dev/sluice/operator/internal/standin"
	"github.com/sluice-dev/sluice/operator/internal/store"
	"github.com/sluice-dev/sluice/operator/internal/store/embedded"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// post makes a call with JSON over HTTP/1.1.
func (w *world) post(procedure, request string) (code int, response string) {
	w.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", w.socket)
	}}}
	resp, err := client.Post("http://sluice"+procedure, "application/json", strings.NewReader(request))
	w.NoError(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	w.NoError(err)
	return resp.StatusCode, string(body)
}

func applyOf(object, more string) string {
	return `{"objects": [{"json": ` + strconv.Quote(object) + `}]` + more + `}`
}

func TestJSONAndGRPCClientsGetTheSameObjectsAndCodes(t *testing.T) {
	w := newMachine(t)
	w.withCoder()
	code, body := w.post(servicev1.SluiceCreateActorProcedure, `{"name": "a1", "sourceKind": "SandboxTemplate", "sourceName": "coder"}`)
	w.Equal(http.StatusOK, code, body)
	code, body = w.post(servicev1.SluiceSuspendActorProcedure, `{"name": "nobody"}`)
	w.Equal(http.StatusNotFound, code)
	var refusal struct{ Code, Message string }
	w.NoError(json.Unmarshal([]byte(body), &refusal))
	w.Equal("not_found", refusal.Code)
	w.Equal("actor/nobody not found in namespace default", refusal.Message)

	conn, err := grpc.NewClient("unix://"+w.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	w.NoError(err)
	defer conn.Close()
	var got servicev1.GetResponse
	w.NoError(conn.Invoke(w.ctx, servicev1.SluiceGetProcedure, &servicev1.GetRequest{Ref: control.Ref("actors", "", "a1")}, &got))
	actor, err := got.GetObject().Decode()
	w.NoError(err)
	w.Equal(v1alpha1.ActorRunning, actor.(*v1alpha1.Actor).Status.Phase)

	w.refuse(standin.Checkpoint, status.Error(codes.Internal, "no space left"))
	refused := status.Convert(conn.Invoke(w.ctx, servicev1.SluiceSuspendActorProcedure, &servicev1.SuspendActorRequest{Name: "a1"}, &servicev1.SuspendActorResponse{}))
	w.Equal(codes.FailedPrecondition, refused.Code())
	w.Equal(v1alpha1.ReasonSuspendFailed, refused.Details()[0].(*servicev1.Failure).GetReason())
}

func TestEachKindOfFailureHasItsCode(t *testing.T) {
	w := newMachine(t)
	w.withCoder("a1", "taken")
	_, badSelector := w.client.Select(w.ctx, &servicev1.Filter{Kind: "actor", LabelSelector: "a in b"})
	_, badKind := w.client.Get(w.ctx, "Gateway", ns, "g")
	_, badURL := w.client.Explain(w.ctx, v1alpha1.KindActor, ns, "a1", "GET", "ftp://a.test")
	_, pod := w.client.Explain(w.ctx, "Pod", ns, "web", "GET", "https://a.test")
	_, replaced := w.client.Delete(w.ctx, &servicev1.DeleteRequest{Ref: control.Ref(v1alpha1.KindActor, ns, "a1"), Uid: "another"})
	_, badText := w.client.Get(w.ctx, v1alpha1.KindActor, ns, "\xff")
	for code, errs := range map[codes.Code][]error{
		codes.InvalidArgument: {badSelector, badKind, badURL, pod, badText, w.tryCreate("Bad_Name", coder, v1alpha1.StateRunning)},
		codes.NotFound: {
			replaced, w.tryResume("nobody"), w.tryFork("nobody", "a2", nil), w.tryCreate("a2", "agent/nobody", v1alpha1.StateRunning),
			w.client.Logs(w.ctx, &servicev1.LogsRequest{Ref: control.Ref(v1alpha1.KindActor, ns, "nobody")}, func(*workerv1.LogEntry) error { return nil }),
		},
		codes.AlreadyExists: {w.tryCreate("a1", coder, v1alpha1.StateRunning), w.tryFork("a1", "taken", nil)},
	} {
		for i, err := range errs {
			w.True(failure.Is(err, code), "case %d of %s: %v", i, code, err)
		}
	}
	w.True(w.exists("actor/a1"))
	w.stop()
	w.True(failure.Is(w.tryResume("a1"), codes.Unavailable))
}

func TestAMisspeltFieldIsRefusedAndNotDropped(t *testing.T) {
	w := newMachine(t)
	policy := func(destination string) string {
		return `{"apiVersion": "sluice.dev/v1alpha1", "kind": "EgressPolicy", "metadata": {"name": "p"}, "spec": {"destinations": [` + destination + `]}}`
	}
	for says, request := range map[string]string{
		"dryrun":     applyOf(policy(`{"origin": "https://a.test"}`), `, "dryrun": true`),
		".method":    applyOf(policy(`{"origin": "https://a.test", "method": ["GET"]}`), ""),
		"duplicate":  applyOf(policy(`{"origin": "https://a.test", "methods": ["GET"], "methods": []}`), ""),
		"apiVersion": applyOf(strings.Replace(policy(`{"origin": "https://a.test"}`), "v1alpha1", "v2", 1), ""),
	} {
		code, body := w.post(servicev1.SluiceApplyProcedure, request)
		w.Equal(http.StatusBadRequest, code)
		w.Contains(body, says)
		w.False(w.exists("egresspolicy/p"))
	}
}

func TestALargeIntegerComesBackExactly(t *testing.T) {
	w := newMachine(t)
	w.withCoder()
	given := w.parse(document(v1alpha1.KindActor, "a1", "spec: {sourceRef: {kind: SandboxTemplate, name: coder}}"))
	given[0].(*v1alpha1.Actor).Spec.Attempt = 1<<53 + 1
	_, err := w.client.Apply(w.ctx, given, control.ApplyOptions{})
	w.NoError(err)
	obj, err := w.client.Get(w.ctx, v1alpha1.KindActor, ns, "a1")
	w.NoError(err)
	w.EqualValues(1<<53+1, obj.(*v1alpha1.Actor).Spec.Attempt)
}

func TestAWatchWithASelectorReportsAnObjectThatStopsMatching(t *testing.T) {
	w := newMachine(t)
	label := func(name, team string) {
		obj := w.parse(egress(name, "a.test"))[0]
		obj.SetLabels(map[string]string{"team": team})
		_, err := w.client.Apply(w.ctx, []v1alpha1.Object{obj}, control.ApplyOptions{})
		w.NoError(err)
	}
	label("ours", "a")
	label("theirs", "b")
	filter, done := &servicev1.Filter{Kind: "egresspolicies", LabelSelector: "team=a"}, errors.New("seen enough")
	listed, err := w.client.Select(w.ctx, filter)
	w.NoError(err)
	w.Len(listed, 1)
	w.ErrorIs(w.client.Watch(w.ctx, filter, func(obj v1alpha1.Object, gone bool) error {
		w.Equal("ours", store.KeyOf(obj).Name)
		if gone {
			return done
		}
		label("theirs", "c")
		label("ours", "b")
		return nil
	}), done)
	w.True(w.exists("egresspolicy/ours"))
}

func newMachine(t *testing.T) *world {
	t.Parallel()
	return newWorld(t, func(t testing.TB) store.Store {
		s, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	})
}
