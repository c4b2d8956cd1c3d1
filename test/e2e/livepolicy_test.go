package e2e_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

// holder has actors open responses that never end, and keeps the origins' sockets.
type holder struct {
	t      *testing.T
	daemon *rig.Daemon
	opened chan *net.TCPConn
}

// serve is the handler of the origins.
func (h *holder) serve(w http.ResponseWriter, req *http.Request) {
	if req.URL.Path == "/" {
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if !assert.NoError(h.t, err) {
		return
	}
	fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	h.opened <- conn.(*net.TCPConn)
}

// hold returns the origin's end of a new stream.
func (h *holder) hold(actor, target string) *net.TCPConn {
	h.t.Helper()
	status, body := h.daemon.Get(actor, "/hold?url="+url.QueryEscape(target))
	require.Equal(h.t, http.StatusOK, status, body)
	return h.accept()
}

func (h *holder) accept() *net.TCPConn {
	conn := receive(h.t, h.opened, "a stream at an origin")
	h.t.Cleanup(func() { conn.Close() })
	return conn
}

// established asks the kernel, so the answer depends on no reader's having run.
func established(t *testing.T, conn *net.TCPConn) (open bool) {
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		require.NoError(t, err)
		open = info.State == unix.BPF_TCP_ESTABLISHED
	}))
	return open
}

func TestAPolicyChangeReachesARunningActor(t *testing.T) {
	r := parallel(t)
	h := &holder{t: t, daemon: r.Serve(), opened: make(chan *net.TCPConn, 1)}
	d := h.daemon
	kept, dropped := r.HTTPS("kept.test", h.serve), r.HTTPS("dropped.test", h.serve)
	narrowed, keyed, raw := r.HTTPS("narrowed.test", h.serve), r.HTTPS("keyed.test", h.serve), r.HTTP("raw.test", h.serve)
	onPaths := func(paths string) string { return `{origin: "` + narrowed.URL + `", paths: [` + paths + `]}` }
	r.Apply(rig.Secret("keys", "token: open-sesame"), rig.Policy("skills", kept.URL), rig.Template("coder", "", usesSkills, "spares: 0"))
	r.Must("create", "a1", "--from", "sandboxtemplate/coder")
	_, ok := d.Fetch("a1", dropped.URL)
	require.False(t, ok)

	streams := map[string]*net.TCPConn{"kept": h.hold("a1", kept.URL+"/stream")}
	r.Apply(rig.Policy("skills", kept.URL, dropped.URL, onPaths("/a/, /b/"), withBearer(keyed.URL), "tcp://"+raw.Host))
	for name, target := range map[string]string{
		"dropped": dropped.URL + "/stream", "kept path": narrowed.URL + "/a/stream", "dropped path": narrowed.URL + "/b/stream",
		"credential": keyed.URL + "/stream", "tcp": raw.URL + "/stream",
	} {
		streams[name] = h.hold("a1", target)
	}
	open := func() (names []string) {
		for name, conn := range streams {
			if established(t, conn) {
				names = append(names, name)
			}
		}
		return names
	}
	require.Len(t, open(), 6, "a grant closes nothing")

	r.Apply(rig.Policy("skills", kept.URL, onPaths("/a/"), keyed.URL))
	assert.ElementsMatch(t, []string{"kept", "kept path"}, open(), "as soon as apply has returned")
	r.Eventually("the actor has seen four streams end", func() bool { return d.State("a1", "/").Held == 2 })
	var revoked []string
	for _, record := range r.Egress("a1", "--denied") {
		if record.Cause == audit.Revoked {
			revoked = append(revoked, record.Host)
		}
	}
	assert.ElementsMatch(t, []string{"dropped.test", "narrowed.test", "keyed.test", "raw.test"}, revoked)
	_, ok = d.Fetch("a1", dropped.URL)
	assert.False(t, ok)
	assert.Len(t, dropped.Requests(), 1)
	body, ok := d.Fetch("a1", keyed.URL)
	require.True(t, ok, body)
	assert.Empty(t, keyed.Requests()[1].Header.Get("Authorization"))

	expiry := time.Now().Add(3 * time.Second).Truncate(time.Second)
	r.Apply(rig.Policy("skills", `{origin: "`+kept.URL+`", expiresAt: "`+expiry.UTC().Format(time.RFC3339)+`"}`, onPaths("/a/")))
	r.Eventually("the rule has expired", func() bool { return !established(t, streams["kept"]) })
	assert.False(t, time.Now().Before(expiry), "closed before its time")
	assert.Equal(t, []string{"kept path"}, open())
	assert.Contains(t, r.Must("explain", "a1", kept.URL), "denied (Expired)")

	r.Must("delete", "--wait", "egresspolicy/skills")
	assert.Empty(t, open(), "as soon as delete has returned")
	assert.Equal(t, 1, r.Status("actor/a1").Activations)
}

func TestAnActorAtItsConnectionLimitLeavesAnotherAlone(t *testing.T) {
	const limit = 1024
	r := parallel(t)
	h := &holder{t: t, daemon: r.Serve(), opened: make(chan *net.TCPConn, limit)}
	origin := r.HTTP("api.test", h.serve)
	r.Apply(rig.Policy("skills", "tcp://"+origin.Host), rig.Template("coder", "", usesSkills, "spares: 0"))
	r.Must("create", "greedy", "--from", "sandboxtemplate/coder")
	r.Must("create", "modest", "--from", "sandboxtemplate/coder")

	var callers errgroup.Group
	callers.SetLimit(64)
	for range limit {
		callers.Go(func() error {
			_, _, err := h.daemon.Send("greedy", "/hold?url="+origin.URL+"/stream")
			return err
		})
	}
	require.NoError(t, callers.Wait())
	require.Equal(t, limit, h.daemon.State("greedy", "/").Held)
	var last *net.TCPConn
	for range limit {
		last = h.accept()
	}
	_, ok := h.daemon.Fetch("greedy", origin.URL)
	assert.False(t, ok)
	assert.True(t, slices.ContainsFunc(r.Egress("greedy", "--denied"), func(record audit.Record) bool { return record.Cause == audit.LimitExceeded }))

	body, ok := h.daemon.Fetch("modest", origin.URL)
	assert.True(t, ok, body)
	assert.Empty(t, r.Egress("modest", "--denied"))

	require.NoError(t, last.Close())
	r.Eventually("the freed place can be used", func() bool {
		_, ok := h.daemon.Fetch("greedy", origin.URL)
		return ok
	})
}
