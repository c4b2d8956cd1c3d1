version: "2"
run:
  timeout: 20m
  build-tags: [cluster, vm]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      # Imports point one way: cmd, operator, runtime, then the packages below runtime.
      rules:
        kubernetes:
          files: ["!**/operator/**", "!**/cmd/**", "!**/test/**"]
          deny:
            - {pkg: k8s.io/, desc: only operator and cmd import Kubernetes libraries}
            - {pkg: sigs.k8s.io/controller-runtime, desc: only operator and cmd import Kubernetes libraries}
        below-cmd:
          files: ["!**/cmd/**"]
          deny:
            - {pkg: github.com/sluice-dev/sluice/cmd, desc: nothing imports cmd}
        below-operator:
          files: ["!**/cmd/**", "!**/operator/**", "!**/test/**"]
          deny:
            - {pkg: github.com/sluice-dev/sluice/operator, desc: only cmd imports operator}
        below-runtime:
          files: ["!**/cmd/**", "!**/operator/**", "!**/runtime/**", "!**/test/**"]
          deny:
            - {pkg: github.com/sluice-dev/sluice/runtime, desc: only cmd and operator import runtime}
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/sluice-dev/sluice]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
