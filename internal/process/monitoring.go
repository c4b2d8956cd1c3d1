package process

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// ServeMonitoring serves /metrics, /healthz and /readyz. It returns the address, or "" if the Config has none.
func (p *Process) ServeMonitoring() (string, error) {
	if p.MetricsAddress == "" {
		return "", nil
	}
	listener, err := p.ListenTCP("--metrics", p.MetricsAddress)
	if err != nil {
		return "", err
	}
	p.Registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(p.Registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ready.Load() {
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	p.Serve(listener, mux)
	return listener.Addr().String(), nil
}
