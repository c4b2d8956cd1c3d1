package e2e_test

import (
	"fmt"
	"testing"

	"github.com/sluice-dev/sluice/test/fixture/guide"
	"github.com/sluice-dev/sluice/test/fixture/rig"
)

func TestTheServicesCurlExamplesWorkAsWritten(t *testing.T) {
	r := parallel(t)
	r.Serve()
	r.Must("apply", "-f", r.File("web.yaml", fmt.Sprintf(`{apiVersion: sluice.dev/v1alpha1, kind: SandboxTemplate, metadata: {name: web},
  spec: {containers: [{name: app, image: %q, command: [sleep, infinity]}]}}`, rig.ClientsImage(t))))
	g := guide.On(t, "docs/reference/service.md", r)
	g.Replace("/var/lib/sluice", r.StateDir)
	g.Run()
}
