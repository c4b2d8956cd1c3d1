# shellcheck shell=bash
# Pinned versions of what is built outside go.mod, and where those builds are cached.
export GOTOOLCHAIN=go1.27.3
GVISOR_VERSION=v0.0.0-20261203234649-79e94b173005
GOLANGCI_LINT_VERSION=v2.15.0
CONTROLLER_GEN_VERSION=v0.23.0
VERSITYGW_VERSION=v1.8.0
TOOL_CACHE=${SLUICE_TOOL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}
