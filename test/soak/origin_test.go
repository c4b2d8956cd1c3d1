package soak_test

import (
	"fmt"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"

	"github.com/sluice-dev/sluice/test/fixture/front"
)

// origin is a server, and the model of its grant.
type origin struct {
	*front.Server
	// rule is its destination in the policy, and granted says whether the policy has it.
	rule    string
	granted bool
	// era grows when a revocation is acknowledged, which makes it odd, and again before the next grant is sent.
	era atomic.Int64
}

// target is a URL that carries the era in which its request began.
func (o *origin) target() string { return o.URL + "/" + strconv.FormatInt(o.era.Load(), 10) }

// judge takes a request that has arrived. One that began before the revocation was acknowledged may still be on its way.
func (o *origin) judge(r *http.Request) error {
	if era, _ := strconv.ParseInt(path.Base(r.URL.Path), 10, 64); era%2 == 1 && era == o.era.Load() {
		return fmt.Errorf("a request reached %s after its revocation was acknowledged", o.URL)
	}
	return nil
}
