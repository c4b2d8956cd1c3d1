package failure

import "slices"

// ExitCodeOf is ExitCode for any error that is not nil. Joined errors have their code if they agree on it, and otherwise 1.
func ExitCodeOf(err error) int {
	several, ok := err.(interface{ Unwrap() []error }) // Only the outermost error joins those of several objects.
	if !ok {
		return From(err).ExitCode()
	}
	code := ExitCodeOf(several.Unwrap()[0])
	if slices.ContainsFunc(several.Unwrap(), func(err error) bool { return ExitCodeOf(err) != code }) {
		return 1
	}
	return code
}
