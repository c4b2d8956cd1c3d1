package printer

import (
	"fmt"
	"slices"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/api/servicev1"
)

// othersShown bounds the orphans of other installations that Orphans lists, since a shared bucket may hold thousands.
const othersShown = 10

func orphanLine(o *servicev1.Orphan) string {
	text := o.Kind.Text() + " " + o.Name
	if o.Checkpoint != "" {
		text += fmt.Sprintf(" of checkpoint/%s in namespace %s", o.Checkpoint, o.Namespace)
	} else if o.Actor != "" {
		text += fmt.Sprintf(" of actor/%s in namespace %s", o.Actor, o.Namespace)
	}
	if o.Created != nil {
		text += ", made " + timeText(o.Created.AsTime())
	}
	if o.OtherInstallation {
		text += " by another installation"
	}
	return printable.Line(text)
}

// Orphans returns a line for each orphan of this installation, and for the first few of others.
func Orphans(orphans []*servicev1.Orphan) (lines []string) {
	others := 0
	for _, orphan := range orphans {
		if orphan.OtherInstallation {
			others++
		}
		if !orphan.OtherInstallation || others <= othersShown {
			lines = append(lines, orphanLine(orphan))
		}
	}
	if others > othersShown {
		lines = append(lines, fmt.Sprintf("and %d more of other installations", others-othersShown))
	}
	return lines
}

// Recovered prints what became of each orphan, and reports whether all went well.
func (p *Printer) Recovered(outcomes []*servicev1.OrphanOutcome) (ok bool) {
	return p.outcomes(outcomes, "no orphan holds an actor's work", func(o *servicev1.Orphan) string {
		name := "actor/" + o.Actor
		if o.Checkpoint != "" {
			name = "checkpoint/" + o.Checkpoint
		}
		return fmt.Sprintf("%s recovered in namespace %s, from %s %s", name, o.Namespace, o.Kind.Text(), o.Name)
	})
}

// Pruned is Recovered for a prune. It only counts the orphans of other installations, unless those were to go too.
func (p *Printer) Pruned(outcomes []*servicev1.OrphanOutcome, otherInstallations bool) (ok bool) {
	shown := slices.DeleteFunc(slices.Clone(outcomes), func(o *servicev1.OrphanOutcome) bool { return o.Orphan.OtherInstallation && !otherInstallations })
	ok = p.outcomes(shown, "no orphans of this installation found", func(o *servicev1.Orphan) string { return "removed " + orphanLine(o) })
	if kept := len(outcomes) - len(shown); kept > 0 {
		p.Notify(fmt.Sprintf("kept %d that another installation made, and may be using: if it is gone for good, add --other-installations", kept))
	}
	return ok
}

func (p *Printer) outcomes(outcomes []*servicev1.OrphanOutcome, none string, done func(*servicev1.Orphan) string) (ok bool) {
	if len(outcomes) == 0 {
		p.Notify(none)
	}
	for _, outcome := range outcomes {
		if !outcome.Done {
			p.Notify(fmt.Sprintf("left %s: %s", orphanLine(outcome.Orphan), outcome.Note))
			continue
		}
		fmt.Fprintln(p.Out, printable.Line(done(outcome.Orphan)))
		if outcome.Note != "" {
			p.Notify(outcome.Note)
		}
	}
	return !slices.ContainsFunc(outcomes, (*servicev1.OrphanOutcome).GetFailed)
}
