// Package wirepolicy owns the reading of a policy from the worker API's message, for the worker and for its stand-in.
package wirepolicy

import (
	"fmt"

	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// Decode validates a policy's rules and merges them. A nil message allows nothing.
func Decode(p *workerv1.Policy) (*policy.Policy, error) {
	var rules []policy.Rule
	for _, r := range p.GetRules() {
		rule := policy.Rule{
			Origin: r.GetOrigin(), Methods: r.GetMethods(), Paths: r.GetPaths(),
			Passthrough: r.GetPassthrough(), Pinned: r.GetPinned(), Source: r.GetSource(),
		}
		if hop := r.GetHop(); hop != nil {
			rule.Hop = &policy.Hop{Own: hop.GetOwn()}
			if err := rule.Hop.Address.UnmarshalText([]byte(hop.GetAddress())); err != nil {
				return nil, fmt.Errorf("the policy: the address of the hop to %s: %w", rule.Origin, err)
			}
		}
		if r.GetExpiresAt() != nil {
			rule.ExpiresAt = r.GetExpiresAt().AsTime()
		}
		for _, c := range r.GetCredentials() {
			rule.Credentials = append(rule.Credentials, policy.Credential{
				Header: c.GetHeader(), Prefix: c.GetPrefix(), BasicUser: c.GetBasicUser(),
				Secret: policy.SecretKey{Name: c.GetSecretName(), Key: c.GetSecretKey()},
			})
		}
		rules = append(rules, rule)
	}
	merged, err := policy.New(p.GetVersion(), rules)
	if err != nil {
		return nil, fmt.Errorf("the policy: %w", err)
	}
	return merged, nil
}
