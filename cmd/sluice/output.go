package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-dev/sluice/internal/printable"
	"github.com/sluice-dev/sluice/operator/printer"
)

// tell writes a message for the user. Parts of it may come from actors or servers.
func tell(message string) {
	fmt.Fprintln(os.Stderr, "sluice:", printable.Text(message))
}

func textPrinter() *printer.Printer { return &printer.Printer{Out: os.Stdout, Notify: tell} }

// outputFlag is -o, and the printer that it chooses.
type outputFlag struct {
	*printer.Printer
	formats []string
}

// register offers json, and any more formats.
func (o *outputFlag) register(command *cobra.Command, more ...string) {
	o.Printer, o.formats = textPrinter(), append([]string{"json"}, more...)
	command.Flags().VarP(o, "output", "o", "print for a program")
	completeFlag(command, "output", cobra.FixedCompletions(o.formats, noFiles))
}

func (o *outputFlag) Set(text string) error {
	if text != "" && !slices.Contains(o.formats, text) {
		return errors.New("write " + o.Type())
	}
	o.Format = printer.Format(text)
	return nil
}

func (o *outputFlag) String() string { return string(o.Format) }

func (o *outputFlag) Type() string { return strings.Join(o.formats, "|") }
