package gateway

import (
	"context"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/printable"
)

// The bounds of a record's strings, in bytes.
const (
	maxWord = 32
	maxHost = 255
	maxText = 512
)

// recorder completes one actor's records, and thins them in a flood.
type recorder struct {
	g    *Gateway
	sink audit.Sink
	log  *slog.Logger

	mu sync.Mutex
	// Allowed requests cannot crowd out the others, and neither can crowd out news: an outcome that differs from the
	// last one for its destination, which is what start-up diagnosis and learning depend on.
	allowed, others, news *rate.Limiter
	seed                  maphash.Seed
	last                  [128]uint64
	omitted               uint64
}

func (g *Gateway) newRecorder(sink audit.Sink, log *slog.Logger) *recorder {
	limit := g.limits.AuditRate
	return &recorder{
		g: g, sink: sink, log: log, seed: maphash.MakeSeed(),
		allowed: newLimiter(limit), others: newLimiter(limit), news: newLimiter(limit),
	}
}

func newLimiter(perSecond int) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(perSecond), perSecond*burstSeconds)
}

// record derives the verdict from the cause, and sets the time.
func (rec *recorder) record(r audit.Record) {
	r.Verdict = verdictOf(r.Cause)
	rec.g.metrics.decisions.WithLabelValues(string(r.Protocol), string(r.Verdict), string(r.Cause)).Inc()
	if !rec.admit(&r) {
		rec.g.metrics.omitted.Inc()
		return
	}
	r = tidy(r)
	r.Time = rec.g.now()
	if rec.sink != nil {
		rec.sink(r)
	}
	if r.Verdict != audit.Allowed {
		rec.log.LogAttrs(context.Background(), slog.LevelDebug, "egress "+string(r.Verdict),
			slog.String("protocol", string(r.Protocol)), slog.String("host", r.Host), slog.Int("port", int(r.Port)),
			slog.String("cause", string(r.Cause)), slog.String("detail", r.Detail))
	}
}

func (rec *recorder) admit(r *audit.Record) bool {
	type destination struct {
		protocol        audit.Protocol
		host, queryType string
		port            uint16
	}
	type outcome struct {
		destination uint64
		cause       audit.Cause
		status      int
	}
	where := maphash.Comparable(rec.seed, destination{r.Protocol, r.Host, r.QueryType, r.Port})
	what := maphash.Comparable(rec.seed, outcome{where, r.Cause, r.Status})
	budget := rec.others
	if r.Verdict == audit.Allowed {
		budget = rec.allowed
	}
	now := time.Now()

	rec.mu.Lock()
	defer rec.mu.Unlock()
	last := &rec.last[where%uint64(len(rec.last))]
	if !budget.AllowN(now, 1) && (*last == what || !rec.news.AllowN(now, 1)) {
		rec.omitted++
		return false
	}
	*last, r.Omitted, rec.omitted = what, rec.omitted, 0
	return true
}

// tidy escapes and bounds what an actor or an origin chose, and removes the query.
func tidy(r audit.Record) audit.Record {
	if i := strings.IndexAny(r.Path, "?#"); i >= 0 {
		r.Path = r.Path[:i]
	}
	r.Host, r.Method = bounded(r.Host, maxHost), bounded(r.Method, maxWord)
	r.Path, r.Detail = bounded(r.Path, maxText), bounded(r.Detail, maxText)
	return r
}

// bounded returns a copy, since s may share its memory with a whole request header.
func bounded(s string, limit int) string {
	const mark = "…"
	s = printable.Line(s[:min(len(s), limit+len(mark))])
	if len(s) > limit {
		return strings.ToValidUTF8(s[:limit-len(mark)], "") + mark
	}
	return strings.Clone(s)
}
