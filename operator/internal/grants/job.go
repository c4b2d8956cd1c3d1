package grants

import (
	"fmt"
	"slices"

	"github.com/sluice-dev/sluice/egress/policy"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/store"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// OfJob returns the grants that a job has while it runs, without their versions.
func OfJob(r store.Reader, job *v1alpha1.AgentSandbox) v1alpha1.Grants {
	grants := explicit(r, job)
	if ref, ok := job.Spec.GatewayRoute(); ok {
		addHop(&grants, r, job, ref)
	}
	// It is withheld with the policies, or it would lift the methods and paths of the hosts that they name.
	if !job.Spec.Restricted() && grants.Withheld == nil {
		grants.Rules = append(grants.Rules, v1alpha1.Grant{Destination: v1alpha1.Destination{Origin: "https://*"}})
	}
	if _, err := policy.New(0, slices.Concat(hopRules(jobHop(&grants)), rulesOf(grants.Rules))); err != nil {
		grants.Rules, grants.Withheld = nil, withheld(err, "all explicit grants are withheld")
	}
	grants.Secrets = ObserveSecrets(r, job, secretNames(rulesOf(grants.Rules)))
	return grants
}

func resolveJob(r store.Reader, job *v1alpha1.AgentSandbox) (grants v1alpha1.Grants) {
	if job.DeletionTimestamp == nil && !job.Finished() {
		grants = OfJob(r, job)
	}
	grants.ObservedGeneration = job.Generation
	return grants
}

func jobHop(grants *v1alpha1.Grants) *v1alpha1.ModelHop {
	if len(grants.Hops) == 0 {
		return nil
	}
	return &grants.Hops[0]
}

// MergeJob is Merge for a job.
func MergeJob(grants *v1alpha1.Grants) (*policy.Policy, error) {
	return merge(hopRules(jobHop(grants)), grants)
}

// Explicit returns a policy of a job's grants without its hop.
func Explicit(grants *v1alpha1.Grants) (*policy.Policy, error) { return merge(nil, grants) }

// ForJob is ForWorker for a job.
func (i Issuer) ForJob(r store.Reader, job *v1alpha1.AgentSandbox) (*workerv1.Policy, error) {
	job, err := store.Latest(r, job)
	if err != nil {
		return nil, err
	}
	if job.Status.Grants.Version == 0 {
		return nil, fmt.Errorf("the grants of %s are not persisted yet", store.KeyOf(job))
	}
	return i.ForJobAt(r, job, &job.Status.Grants)
}

// ForJobAt is ForJob for the grants of one moment.
func (i Issuer) ForJobAt(r store.Reader, job *v1alpha1.AgentSandbox, grants *v1alpha1.Grants) (*workerv1.Policy, error) {
	return i.issue(r, job, jobHop(grants), func(hop *v1alpha1.ModelHop) (*policy.Policy, error) {
		return merge(hopRules(hop), grants)
	})
}
