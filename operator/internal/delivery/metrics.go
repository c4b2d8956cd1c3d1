package delivery

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
)

// Metrics measures a Delivery.
type Metrics struct {
	sandboxes   prometheus.Gauge
	activations *prometheus.HistogramVec
	pushes      *prometheus.HistogramVec
}

// NewMetrics registers the metrics.
func NewMetrics(registerer prometheus.Registerer) (*Metrics, error) {
	m := &Metrics{
		sandboxes: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "sluice_operator_sandboxes",
			Help: "Actors and golden builds that are starting or running.",
		}),
		activations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "sluice_operator_activation_seconds",
			Help:    "Time to restore an actor, or to boot the golden build of a revision.",
			Buckets: prometheus.ExponentialBuckets(0.005, 2, 14),
		}, []string{"kind", "result"}),
		pushes: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "sluice_operator_policy_update_seconds",
			Help:    "Time for the worker to answer one policy update.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 2, 14),
		}, []string{"result"}),
	}
	return m, errors.Join(registerer.Register(m.sandboxes), registerer.Register(m.activations), registerer.Register(m.pushes))
}

func result(ok bool) string {
	if ok {
		return "success"
	}
	return "failure"
}
