package workers

import "github.com/prometheus/client_golang/prometheus"

var (
	workersDesc = prometheus.NewDesc("sluice_operator_workers", "Workers that host actors, by state: ready, draining or unreachable.", []string{"state"}, nil)
	waitingDesc = prometheus.NewDesc("sluice_operator_waiting_for_worker", "Actors, builds and pulls that no worker could take.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Set) Describe(descs chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, descs) }

// Collect implements prometheus.Collector.
func (s *Set) Collect(metrics chan<- prometheus.Metric) {
	var ready, draining, unreachable float64
	s.mu.Lock()
	for w := range s.hosts() {
		switch {
		case !w.reachable:
			unreachable++
		case w.draining():
			draining++
		default:
			ready++
		}
	}
	waiting := float64(len(s.waiting))
	s.mu.Unlock()
	for state, count := range map[string]float64{"ready": ready, "draining": draining, "unreachable": unreachable} {
		metrics <- prometheus.MustNewConstMetric(workersDesc, prometheus.GaugeValue, count, state)
	}
	metrics <- prometheus.MustNewConstMetric(waitingDesc, prometheus.GaugeValue, waiting)
}
