#!/usr/bin/env bash
# Runs the benchmarks of the speed targets whose names match a pattern, and prints their results as one table.
set -euo pipefail
cd "$(dirname "$0")/.."
pattern=${1:?usage: bench.sh PATTERN}
export CGO_ENABLED=0

hack/setup.sh bench
hack/build-runsc.sh bin/plain plain
options=(-run '^$' -benchtime 1x -timeout 90m)
{
  go test "${options[@]}" -bench "$pattern" ./test/bench
  if [[ BenchmarkGatewayAlone =~ $pattern ]]; then go test "${options[@]}" -bench GatewayAlone ./egress/gateway; fi
  if cluster=$(printf 'Benchmark%s\n' PodStart RevocationOnAPool WakeOnAPool | grep -E "$pattern" | paste -sd '|'); then
    hack/cluster/suite.sh "${options[@]}" -bench "$cluster"
  fi
} | tee bin/bench.log
printf '\n| Measure | Measured | Target | |\n|---|---|---|---|\n'
grep -o '| .* |$' bin/bench.log
