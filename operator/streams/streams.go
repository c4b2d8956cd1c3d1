// Package streams owns both ends of the aggregated API by which a cluster's users reach exec, logs and audit records.
// The API server authenticates the user and passes a WebSocket on to the router. Inside it runs the worker's gRPC API,
// narrowed to one stream of one object.
package streams

import (
	"path"

	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
)

// The API that the router serves.
const (
	Group   = "streams.sluice.dev"
	Version = "v1alpha1"

	root = "/apis/" + Group + "/" + Version
)

// KindPod is a pod under the RuntimeClass.
const KindPod v1alpha1.Kind = "Pod"

// served lists the streams of each kind.
var served = map[v1alpha1.Kind][]Stream{v1alpha1.KindActor: {Exec, Log, Egress}, v1alpha1.KindRevision: {Log, Egress}, KindPod: {Egress}}

// Stream is a subresource of an actor, a revision or a pod.
type Stream string

// The streams. Exec carries copies too.
const (
	Exec   Stream = "exec"
	Log    Stream = "log"
	Egress Stream = "egress"
)

// verb is what RBAC must allow.
func (s Stream) verb() string {
	switch s {
	case Exec:
		// The API server asks for get as well, since a WebSocket begins with a GET. That alone must not run a command.
		return "create"
	case Egress:
		return "watch"
	default:
		return "get"
	}
}

// path is where a stream of an object is. The API server cuts a request off after a minute unless it is a watch, or its
// subresource has a name that pods use.
func (s Stream) path(key store.Key) string {
	prefix := root
	if s == Egress {
		prefix += "/watch"
	}
	return path.Join(prefix, "namespaces", key.Namespace, key.Kind.Plural(), key.Name, string(s))
}
