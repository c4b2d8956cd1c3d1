#!/usr/bin/env bash
# Rewrites the generated code.
set -euo pipefail
cd "$(dirname "$0")/.."

hack/tool.sh controller-gen object crd paths=./operator/api/... output:crd:dir=deploy/helm/sluice/crds
protoc \
  --plugin=protoc-gen-go="$(hack/tool.sh --path protoc-gen-go)" --go_out=. --go_opt=paths=source_relative \
  --plugin=protoc-gen-go-grpc="$(hack/tool.sh --path protoc-gen-go-grpc)" --go-grpc_out=. --go-grpc_opt=paths=source_relative \
  runtime/worker/workerv1/worker.proto
