package control

import (
	"context"
	"fmt"

	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
)

// SuggestSource adds to the error about a missing actor the source that has its name, if one does and the user may see it.
func (c *Client) SuggestSource(ctx context.Context, ref *servicev1.ObjectRef, err error) error {
	if ref.GetKind() != string(v1alpha1.KindActor) || !IsNotFound(err) {
		return err
	}
	for _, kind := range []v1alpha1.Kind{v1alpha1.KindSandboxTemplate, v1alpha1.KindAgent} {
		if _, missing := c.Get(ctx, kind, ref.Namespace, ref.Name); missing == nil {
			return fmt.Errorf("%w: did you mean %s/%s?", err, kind.Singular(), ref.Name)
		}
	}
	return err
}
