package systrap

import (
	"sync"

	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform/systrap/stubfilter"
)

var compileStubFilters = sync.OnceValues(stubfilter.PrecompiledPrograms)

func GetPrecompiled(name string) (precompiledseccomp.Program, bool) {
	programs, err := compileStubFilters()
	if err != nil {
		panic(err)
	}
	for _, program := range programs {
		if program.Name == name {
			return program, true
		}
	}
	return precompiledseccomp.Program{}, false
}
