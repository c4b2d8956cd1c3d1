package artifact

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"

	"github.com/sluice-dev/sluice/runtime/internal/redirect"
)

// maxAdvertisement bounds a repository's list of references, which is held in memory.
const maxAdvertisement = 64 << 20

// go-git drops multi_ack from what a server offers, because it cannot negotiate in that way, and Azure DevOps refuses a
// client that does not choose it. A fetch that has no commits to begin with negotiates nothing.
func init() { transport.UnsupportedCapabilities = nil }

func (f *fetch) git(ctx context.Context, source Git, sub string) error {
	commit := plumbing.NewHash(source.Commit)
	if err := f.downloadCommit(ctx, source.URL, commit); err != nil {
		if failure := f.network.lastFailure(); failure != nil {
			return failure
		}
		return redirect.HideQuery(err)
	}
	file, err := f.open(ctx)
	if err != nil {
		return err
	}
	defer file.Close()
	pack, err := openPack(file, f.limits)
	if err != nil {
		return unusable("the server sent a malformed pack", err)
	}
	return unusable("the commit is incomplete or malformed", checkout{ctx, pack, f.tree}.commit(commit, sub))
}

// downloadCommit saves a pack that holds the commit, if the repository has it.
func (f *fetch) downloadCommit(ctx context.Context, rawURL string, commit plumbing.Hash) error {
	session, err := f.gitSession(rawURL)
	if err != nil {
		return err
	}
	defer session.Close()
	refs, err := session.AdvertisedReferencesContext(ctx)
	if errors.Is(err, transport.ErrEmptyRemoteRepository) {
		return missingCommit(commit)
	}
	if err != nil {
		return fmt.Errorf("list the references of a git repository over smart HTTP: %w", err)
	}

	// Many servers give out any reachable commit without advertising that they do, so it is always worth asking.
	err = f.downloadPack(ctx, session, refs.Capabilities, []plumbing.Hash{commit}, true)
	if err == nil || errors.Is(err, syscall.ENOSPC) || !mayBeRefusal(f.network.lastFailure()) {
		return err
	}
	if refs.Capabilities.Supports(capability.AllowReachableSHA1InWant) {
		if strings.Contains(err.Error(), "not our ref") {
			return missingCommit(commit)
		}
		return err
	}
	tips := slices.Collect(maps.Values(refs.References))
	if refs.Head != nil {
		tips = append(tips, *refs.Head)
	}
	return f.downloadPack(ctx, session, refs.Capabilities, tips, false)
}

// mayBeRefusal reports whether a failed request reached the server and could have failed because of what it asked for.
func mayBeRefusal(networkFailure error) bool {
	_, answered := errors.AsType[*StatusError](networkFailure)
	return networkFailure == nil || answered
}

func (f *fetch) gitSession(rawURL string) (transport.UploadPackSession, error) {
	origin, err := url.Parse(strings.TrimRight(rawURL, "/"))
	if err != nil {
		return nil, err
	}
	endpoint, err := transport.NewEndpoint(origin.String())
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: redirect.Guard(gitTransport{origin, f.creds, f.network})}
	return githttp.NewClient(client).NewUploadPackSession(endpoint, nil)
}

func (f *fetch) downloadPack(ctx context.Context, session transport.UploadPackSession, offered *capability.List,
	wants []plumbing.Hash, shallow bool,
) error {
	request := packp.NewUploadPackRequest()
	request.Wants = wants
	use := []capability.Capability{capability.OFSDelta, capability.Sideband64k, capability.NoProgress, capability.MultiACKDetailed}
	if !offered.Supports(capability.MultiACKDetailed) {
		use = append(use, capability.MultiACK)
	}
	if shallow && offered.Supports(capability.Shallow) {
		request.Depth = packp.DepthCommits(1)
		use = append(use, capability.Shallow)
	}
	for _, c := range use {
		if offered.Supports(c) {
			if err := request.Capabilities.Set(c); err != nil {
				return err
			}
		}
	}
	response, err := session.UploadPack(ctx, request)
	if err != nil {
		return err
	}
	defer response.Close()
	if offered.Supports(capability.Sideband64k) {
		return f.save(sideband.NewDemuxer(sideband.Sideband64k, response))
	}
	return f.save(response)
}

// gitTransport adds the credentials to requests for the repository's own origin, and to no other.
type gitTransport struct {
	origin  *url.URL
	creds   Credentials
	network *network
}

func (t gitTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.creds.hasBasic() && redirect.SameOrigin(t.origin, req.URL) {
		req = req.Clone(req.Context())
		req.SetBasicAuth(t.creds.Username, t.creds.Password)
	}
	resp, err := t.network.RoundTrip(req)
	if err == nil && asksToSignIn(resp) {
		resp.Body.Close()
		refusal := newStatusError(req.URL, resp.StatusCode)
		t.network.record(refusal)
		return nil, refusal
	}
	if err == nil && req.Method == http.MethodGet {
		exceeded := &InvalidError{"the repository's list of references is larger than " + byteSize(maxAdvertisement)}
		resp.Body = struct {
			io.Reader
			io.Closer
		}{boundedReader{resp.Body, new(int64(maxAdvertisement)), exceeded}, resp.Body}
	}
	return resp, err
}

// asksToSignIn recognises what Azure DevOps answers in place of 401: its sign-in page, or a redirect to that.
func asksToSignIn(resp *http.Response) bool {
	target, _, _ := strings.Cut(resp.Header.Get("Location"), "?")
	return resp.StatusCode == http.StatusNonAuthoritativeInfo && strings.HasPrefix(resp.Header.Get("Content-Type"), "text/html") ||
		resp.StatusCode == http.StatusFound && strings.HasSuffix(target, "/_signin")
}

func missingCommit(commit plumbing.Hash) error {
	return &InvalidError{fmt.Sprintf("commit %s is not in the repository; check that it was pushed", commit)}
}
