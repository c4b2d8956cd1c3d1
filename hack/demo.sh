#!/usr/bin/env bash
# The main job, offline: a denied start-up fetch, its diagnosis, the grant, two clones, and a live revocation.
set -euo pipefail
cd "$(dirname "$0")/.."
. hack/versions.sh
PATH=$PWD/bin:$PATH:/usr/sbin:/sbin

work=$(mktemp -d)
started=()
finish() {
  for pid in "${started[@]}"; do
    kill "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf --one-file-system "$work"
}
trap finish EXIT

say() { printf '\n== %s\n' "$*"; }
show() {
  echo "\$ $*"
  "$@"
}
fail() {
  echo "demo: $*" >&2
  exit 1
}
await() {
  for _ in $(seq 200); do
    grep -qs "$1" "$2" && return
    sleep 0.05
  done
  fail "gave up waiting for \"$1\" in $2: $(cat "$2")"
}
ask() { curl -sS --noproxy '*' -H "Host: $1.default.sluice.localhost" "http://$ingress$2"; }
policy() {
  cat >policy.yaml <<EOF
apiVersion: sluice.dev/v1alpha1
kind: EgressPolicy
metadata: {name: skills}
spec:
  destinations:
    - origin: $1
EOF
  show cat policy.yaml
}

CGO_ENABLED=0 go build -o "$work/image/agent" ./test/fixture/workload
CGO_ENABLED=0 go build -o "$work/world" ./test/demo
cd "$work"
SECONDS=0

./world . >origin.log &
started+=($!)
await resolver= world.env
# shellcheck source=/dev/null
. ./world.env

# The origin is on loopback, which the gateway refuses unless told otherwise.
export SLUICE_STATE_DIR=$work/state
sluice serve --suspend-on-exit --ingress 127.0.0.1:0 --resolver "$resolver" --upstream-ca ca.pem --allow-cidr 127.0.0.1/32 2>daemon.log &
started+=($!)
await '"msg":"serving"' daemon.log
ingress=$(sed -n 's/.*"ingress":"\([^"]*\)".*/\1/p' daemon.log)

say "An agent must fetch a skill before it is ready, and its policy does not allow that"
cat >template.yaml <<EOF
apiVersion: sluice.dev/v1alpha1
kind: SandboxTemplate
metadata: {name: coder}
spec:
  containers:
    - name: app
      image: dir:image
      command: [/agent, -fetch, "$origin/skill"]
      readyz: {httpGet: {port: 8080, path: /readyz}}
      afterRestore: {httpGet: {port: 8080, path: /restored}}
  egressPolicyRefs: [{name: skills}]
EOF
show cat template.yaml
policy https://docs.example.test
show sluice apply -f policy.yaml -f template.yaml
show sluice wait sandboxtemplate/coder --for StartupFetchFailed
echo "\$ sluice describe sandboxtemplate/coder"
sluice describe sandboxtemplate/coder | grep -A1 'StartupFetchFailed=True'

say "Grant the origin: the build retries at once, and the ready agent becomes a golden snapshot"
policy "$origin"
show sluice apply -f policy.yaml
show sluice wait sandboxtemplate/coder --for Ready
show sluice get sandboxtemplates

say "Two clones answer with the skill, each under its own name"
for actor in a1 a2; do
  show sluice create $actor --from sandboxtemplate/coder
  ask $actor / | tee answer
  grep -q "\"skill\":\"juggling\".*\"name\":\"$actor\"" answer || fail "$actor gave the wrong answer"
done
echo "requests that the origin has had: $(wc -l <origin.log)"
[ "$(wc -l <origin.log)" = 1 ] || fail "a clone fetched again"

say "Revoke the origin while a1 is streaming from it"
ask a1 "/hold?url=$origin/stream"
ask a1 / | grep '"held":1' || fail "a1 has no stream"
policy https://docs.example.test
show sluice apply --wait -f policy.yaml
ask a1 / | grep '"held":0' || fail "the stream is still open"
ask a1 "/fetch?url=$origin/skill"
show sluice egress a1 --denied

show sluice delete --wait actor/a1 actor/a2
say "Done in $SECONDS s"
