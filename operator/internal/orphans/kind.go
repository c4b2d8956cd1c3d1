package orphans

import "github.com/sluice-dev/sluice/operator/control"

// IsSandbox reports whether the orphan is a sandbox.
func (o Orphan) IsSandbox() bool { return o.Kind == control.OrphanSandbox }

// IsSnapshot reports whether the orphan is a snapshot.
func (o Orphan) IsSnapshot() bool { return o.Kind == control.OrphanSnapshot }
