// Command precompute writes, as source, what gVisor would otherwise work out at every start: its seccomp filters, and the
// fingerprint of the types that a checkpoint holds.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	sentry "gvisor.dev/gvisor/runsc/boot/filter/config"
	_ "gvisor.dev/gvisor/runsc/cli/sentrycli" // With this, the program has the same types as the sentry.
	gofer "gvisor.dev/gvisor/runsc/gofer/fs/filter/config"
)

//go:linkname schemaFingerprint gvisor.dev/gvisor/pkg/state.schemaFingerprint
func schemaFingerprint() uint64

// A type that is registered after this has run makes gVisor forget the value.
const fingerprintSource = `package main

import (
	"sync/atomic"
	_ "unsafe"
)

//go:linkname fingerprint gvisor.dev/gvisor/pkg/state.fingerprint
var fingerprint atomic.Uint64

func init() { fingerprint.Store(%#x) }
`

const filtersSource = `package filter

import "gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"

const PrecompilationDisabledAtBuildTime = false

func ListPrecompiled() []string { return nil }

func GetPrecompiled(name string) (precompiledseccomp.Program, bool) {
	switch name {
%s	}
	return precompiledseccomp.Program{}, false
}
`

// unused are the options that Sluice never sets. gVisor compiles the filter of a sandbox that has one when that starts.
var unused = []string{`Platform="kvm`, `Platform="ptrace`, "HostNetwork=true", "Proxy=true", "CgoEnabled=true"}

func filters(compile func() ([]precompiledseccomp.Program, error)) string {
	programs, err := compile()
	if err != nil {
		log.Fatal(err)
	}
	var cases strings.Builder
	for _, program := range programs {
		if !slices.ContainsFunc(unused, func(option string) bool { return strings.Contains(program.Name, option) }) {
			cases.WriteString(program.SwitchCase("precompiledseccomp"))
		}
	}
	return fmt.Sprintf(filtersSource, &cases)
}

func main() {
	for path, source := range map[string]string{
		"runsc/cmd/sentry/fingerprint.go":             fmt.Sprintf(fingerprintSource, schemaFingerprint()),
		"runsc/boot/filter/filter_precompiled.go":     filters(sentry.PrecompiledPrograms),
		"runsc/gofer/fs/filter/filter_precompiled.go": filters(gofer.PrecompiledPrograms),
	} {
		if err := os.WriteFile(path, []byte(source), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
