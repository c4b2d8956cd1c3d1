package model

import (
	"maps"
	"sync"
	"time"
)

// limiter admits calls under rate limits and budgets. A call holds the most that it can use until it is charged, so
// calls made at once overrun a limit by no more than calls made in turn: by the last one admitted.
type limiter struct {
	ledger *Ledger

	mu    sync.Mutex
	rates map[Account]*rate
	// held is the cost that each account's calls in flight may reach.
	held  map[Account]USD
	swept time.Time
}

// rate is two leaky buckets. Each holds a minute's allowance and drains in a minute.
type rate struct {
	limit            RateLimit
	at               time.Time
	requests, tokens float64
	heldTokens       int64
	calls            int
}

func (r *rate) drain(now time.Time) {
	if minutes := now.Sub(r.at).Minutes(); minutes > 0 {
		r.requests = max(0, r.requests-minutes*float64(r.limit.RequestsPerMinute))
		r.tokens = max(0, r.tokens-minutes*float64(r.limit.TokensPerMinute))
		r.at = now
	}
}

// untilRoom is how long a bucket at level needs to take more. What exceeds the whole bucket needs it empty.
func untilRoom(level float64, more, perMinute int64) time.Duration {
	if perMinute == 0 {
		return 0
	}
	minutes := (level - float64(perMinute-min(more, perMinute))) / float64(perMinute)
	return time.Duration(min(minutes, 24*60) * float64(time.Minute))
}

func (r *rate) check(input int64) *refusal {
	requests, tokens := r.limit.RequestsPerMinute, r.limit.TokensPerMinute
	forRequest, forTokens := untilRoom(r.requests, 1, requests), untilRoom(r.tokens, input, tokens)
	switch {
	case input > 0 && forTokens > max(0, forRequest):
		return rateLimited.because("the route's limit of %d tokens a minute is reached", tokens).retryAfter(forTokens)
	case forRequest > 0:
		return rateLimited.because("the route's limit of %d requests a minute is reached", requests).retryAfter(forRequest)
	case input > 0 && untilRoom(r.tokens+float64(r.heldTokens), input, tokens) > 0:
		return rateLimited.because("calls in flight may use the rest of the route's %d tokens a minute", tokens)
	}
	return nil
}

// hold is what one admitted call has set aside.
type hold struct {
	account Account
	rate    *rate
	tokens  int64
	cost    USD
}

// admit takes one request, and holds most. A call that is never charged has zero for most, and meets only the request limit.
func (l *limiter) admit(account Account, route *route, most Tokens, now time.Time) (*hold, *refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := &hold{account: account, tokens: most.Sum()}
	if route.budget != nil && h.tokens > 0 {
		if refused := l.checkBudget(account, *route.budget); refused != nil {
			return nil, refused
		}
		h.cost = route.prices.cost(most)
	}
	h.rate = l.rateOf(account, route.RateLimit, now)
	if refused := h.rate.check(most.Input); refused != nil {
		return nil, refused
	}
	if route.RateLimit.RequestsPerMinute > 0 {
		h.rate.requests++
	}
	h.rate.calls++
	h.rate.heldTokens += h.tokens
	l.addHeld(account, h.cost)
	return h, nil
}

func (l *limiter) checkBudget(account Account, budget USD) *refusal {
	spent, err := l.ledger.spent(account)
	switch {
	case spent.GreaterThanOrEqual(budget):
		return budgetSpent.because("%s %s has spent $%s of its budget of $%s on this route", account.Kind, account.Name, spent, budget)
	case err != nil:
		return unavailable.because("usage cannot be saved, so the budget cannot be kept; see the gateway's log")
	case spent.Add(l.held[account]).GreaterThanOrEqual(budget):
		return budgetHeld.because("calls in flight may use the rest of the budget of $%s", budget)
	}
	return nil
}

func (l *limiter) addHeld(account Account, cost USD) {
	if sum := l.held[account].Add(cost); sum.IsZero() {
		delete(l.held, account)
	} else {
		l.held[account] = sum
	}
}

func (l *limiter) rateOf(account Account, limit RateLimit, now time.Time) *rate {
	if now.Sub(l.swept) > time.Minute {
		l.swept = now
		maps.DeleteFunc(l.rates, func(_ Account, r *rate) bool {
			r.drain(now)
			return r.calls == 0 && r.requests == 0 && r.tokens == 0
		})
	}
	if !limit.PerCaller {
		account = account.withoutCaller()
	}
	r := l.rates[account]
	if r == nil {
		r = &rate{at: now}
		l.rates[account] = r
	}
	r.drain(now)
	// A bucket whose limit was lifted would never drain.
	if r.limit = limit; limit.RequestsPerMinute == 0 {
		r.requests = 0
	}
	if limit.TokensPerMinute == 0 {
		r.tokens = 0
	}
	return r
}

// release swaps a hold for the tokens that were used. The ledger must be charged first, or a budget would have a gap.
func (l *limiter) release(h *hold, used int64, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h.rate.drain(now)
	h.rate.calls--
	h.rate.heldTokens -= h.tokens
	if h.rate.limit.TokensPerMinute > 0 {
		h.rate.tokens += float64(used)
	}
	l.addHeld(h.account, h.cost.Neg())
}
