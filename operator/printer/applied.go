package printer

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
	"github.com/sluice-dev/sluice/operator/api/v1alpha1"
	"github.com/sluice-dev/sluice/operator/control"
)

// Applied prints the results of an apply, and their warnings. After a wait, withheld grants are an error instead.
func (p *Printer) Applied(results []*servicev1.Applied, options control.ApplyOptions) error {
	var withheld []string
	for _, result := range results {
		outcome := result.Result.Text()
		if options.DryRun {
			outcome += " (dry run)"
		}
		fmt.Fprintln(p.Out, printable.Line(v1alpha1.Kind(result.Ref.Kind).Singular()+"/"+result.Ref.Name), outcome)
		for _, warning := range result.Warnings {
			if options.Wait && !options.DryRun && slices.Contains(result.Withheld, warning) {
				withheld = append(withheld, warning)
			} else {
				p.Notify("warning: " + warning)
			}
		}
	}
	if len(withheld) > 0 {
		return errors.New("the objects are stored, but grants are withheld:\n  " + strings.Join(withheld, "\n  "))
	}
	return nil
}
