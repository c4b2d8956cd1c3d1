package model

import "net/http"

// ServeHTTP serves the paths under each route's BasePath.
func (s *Server) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if _, err := s.verifier.Verify(req.Header.Get(CallerHeader)); err != nil {
		http.Error(w, err.Error(), http.StatusUnauthorized)
		return
	}
	http.NotFound(w, req)
}
