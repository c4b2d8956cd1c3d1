package worker

import (
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/sluice-dev/sluice/runtime/internal/actor"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

type metrics struct {
	factory           promauto.Factory
	operations, steps *prometheus.HistogramVec
	pauses            prometheus.Histogram
}

func newMetrics(registry prometheus.Registerer, count func(workerv1.ActorStatus_Phase) int) *metrics {
	factory := promauto.With(registry)
	for _, phase := range []workerv1.ActorStatus_Phase{
		workerv1.ActorStatus_STARTING, workerv1.ActorStatus_RUNNING, workerv1.ActorStatus_FAILED,
	} {
		factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "sluice_worker_actors",
			Help:        "Actors on this worker, golden builds included.",
			ConstLabels: prometheus.Labels{"phase": strings.ToLower(phase.String())},
		}, func() float64 { return float64(count(phase)) })
	}
	steps := factory.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "sluice_worker_activation_step_seconds",
		Help:    "How long each step of a run or restore took, by what had been made ahead of time.",
		Buckets: prometheus.ExponentialBuckets(0.0001, 3, 13),
	}, []string{"operation", "head_start", "step"})
	pauses := factory.NewHistogram(prometheus.HistogramOpts{
		Name:    "sluice_worker_pause_seconds",
		Help:    "How long a checkpoint that succeeded kept its actor paused. For a suspend, that is until the snapshot was durable.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 15),
	})
	return &metrics{factory: factory, steps: steps, pauses: pauses, operations: factory.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "sluice_worker_operation_seconds",
		Help:    "How long a run, restore or checkpoint took.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 15),
	}, []string{"operation", "result"})}
}

func (m *metrics) observe(operation string, begun time.Time, err error) {
	result := "Succeeded"
	if failure, ok := errors.AsType[*actor.Failure](err); ok {
		result = string(failure.Reason)
	} else if err != nil {
		result = "Error"
	}
	m.operations.WithLabelValues(operation, result).Observe(time.Since(begun).Seconds())
}

func (m *metrics) observeSteps(operation string, timing actor.Timing) {
	for _, step := range timing.Steps {
		m.steps.WithLabelValues(operation, string(timing.HeadStart), step.Name).Observe(step.Took.Seconds())
	}
}

func (m *metrics) countStock(host *actor.Host) {
	m.factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "sluice_worker_wanted_empty_sandboxes",
		Help: "How many empty sandboxes the templates and recent demand call for.",
	}, func() float64 { return float64(host.WantedEmpties()) })
	for kind, head := range map[string]actor.HeadStart{"spare": actor.Spare, "empty_sandbox": actor.EmptySandbox, "network": actor.NoHeadStart} {
		m.factory.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "sluice_worker_stock",
			Help:        "What has been made ahead of time and is ready to be claimed.",
			ConstLabels: prometheus.Labels{"kind": kind},
		}, func() float64 { return float64(host.CountWarm(head)) })
	}
}
