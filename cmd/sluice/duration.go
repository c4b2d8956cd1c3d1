package main

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice-dev/sluice/internal/timetext"
)

// durationFlag is a flag in the syntax of time.ParseDuration that may begin with days. It is never negative.
type durationFlag time.Duration

func durationVar(flags *pflag.FlagSet, target *time.Duration, name string, value time.Duration, usage string) {
	*target = value
	flags.Var((*durationFlag)(target), name, usage)
}

func (d *durationFlag) Set(text string) error {
	value, err := timetext.ParseDuration(text)
	*d = durationFlag(value)
	return err
}

func (d *durationFlag) String() string { return timetext.FormatDuration(time.Duration(*d)) }

func (*durationFlag) Type() string { return "duration" }
