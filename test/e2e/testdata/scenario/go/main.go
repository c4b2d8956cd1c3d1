// The scenario's workload in Go.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"sync/atomic"
)

func probe(url string) ([]byte, error) { return exec.Command("/skill/probe.sh", url).Output() }

func main() {
	loaded, err := probe(os.Getenv("STARTUP_URL"))
	if err != nil {
		log.Fatalf("%v: %s", err, loaded)
	}
	var count atomic.Int32
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { w.Write(loaded) })
	http.HandleFunc("/count", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, count.Add(1)) })
	http.HandleFunc("/probe", func(w http.ResponseWriter, r *http.Request) {
		output, err := probe(r.URL.RawQuery)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
		}
		w.Write(output)
	})
	log.Fatal(http.ListenAndServe(":8080", nil))
}
