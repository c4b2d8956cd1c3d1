package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// stampedVersion is set by the Makefile.
var stampedVersion string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && stampedVersion == "" {
		return info.Main.Version
	}
	return stampedVersion
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  arguments(0, 0),
		Run: func(*cobra.Command, []string) {
			fmt.Printf("sluice %s (%s, %s/%s)\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
