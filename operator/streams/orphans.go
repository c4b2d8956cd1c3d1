package streams

import (
	"net/http"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/sluice-dev/sluice/operator/internal/orphans"
)

// Orphans are of every namespace, so RBAC must allow their verbs across the cluster.
const (
	orphansResource = "orphans"
	orphansPath     = root + "/" + orphansResource
	othersParameter = "otherInstallations"
)

func (s *server) passOnOrphans(verb string) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if _, err := s.gate.allow(req, authorizationv1.ResourceAttributes{Verb: verb, Resource: orphansResource}); err != nil {
			Refuse(w, err)
			return
		}
		s.Orphans.ServeHTTP(w, req)
	}
}

// OrphansHandler answers the requests that the router has allowed.
func OrphansHandler(finder *orphans.Finder) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+orphansPath, func(w http.ResponseWriter, req *http.Request) {
		found, err := finder.Find(req.Context())
		reply(w, found, err)
	})
	mux.HandleFunc("DELETE "+orphansPath, func(w http.ResponseWriter, req *http.Request) {
		outcomes, err := finder.Prune(req.Context(), req.URL.Query().Get(othersParameter) == "true")
		reply(w, outcomes, err)
	})
	return mux
}
