// Package undo keeps the steps that reverse a set-up.
package undo

import (
	"errors"
	"slices"
)

// Stack holds undo steps. The zero value is empty. It is not safe for concurrent use.
type Stack struct {
	steps []func() error
}

// Push adds the step that reverses what was just done.
func (s *Stack) Push(step func() error) {
	s.steps = append(s.steps, step)
}

// Run runs the steps, newest first, going on past failures. A step that failed is kept, so calling Run again retries
// those alone.
func (s *Stack) Run() error {
	var errs []error
	for i, step := range slices.Backward(s.steps) {
		if err := step(); err != nil {
			errs = append(errs, err)
			continue
		}
		s.steps = slices.Delete(s.steps, i, i+1)
	}
	return errors.Join(errs...)
}
