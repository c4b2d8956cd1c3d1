# shellcheck shell=bash
# Pinned versions of what is built outside go.mod, and where those builds are cached.
export GOTOOLCHAIN=go1.27.3
GVISOR_VERSION=v0.0.0-20261203234649-79e94b173005
GVISOR_FINGERPRINT_AMD64=0x39b9c429b8f298c7
GOLANGCI_LINT_VERSION=v2.15.0
CONTROLLER_GEN_VERSION=v0.23.0
VERSITYGW_VERSION=v1.8.0
PROTOC_GEN_GO_VERSION=v1.36.11
PROTOC_GEN_GO_GRPC_VERSION=v1.6.2
PROTOC_GEN_CONNECT_GO_VERSION=v1.21.1
KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.4.16
HELM_VERSION=4.2.0
COREDNS_VERSION=1.8.4
CONTAINERD_VERSION=v2.4.2
KUBE_ROUTER_VERSION=v2.1.0
NODE_VERSION=26.10.0
VITE_VERSION=8.3.4
HUGGINGFACE_HUB_VERSION=2.17.11
TOOL_CACHE=${SLUICE_TOOL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sluice}

# cross_triplet prints the GNU name of a Go architecture, with which its C compiler's name begins.
cross_triplet() {
  case $1 in
  amd64) echo x86_64-linux-gnu ;;
  arm64) echo aarch64-linux-gnu ;;
  esac
}
