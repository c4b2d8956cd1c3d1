#!/usr/bin/env bash
# PID 1 of the cluster, whose end takes every process, mount and link with it. It runs the control plane and the
# outside world (DNS, a registry and S3) on a bridge with no uplink, and starts the nodes.
set -euo pipefail
. "$(dirname "$0")/layout.sh"
. "$HERE/cgroups.sh"
cd "$STATE"
trap 'touch "$STATE/ended"' EXIT

if [ $# = 0 ]; then
  # /proc is still the machine's, so this is the ID by which the machine knows this process.
  read -r pid _ </proc/self/stat
  echo "$pid" >pid
  mount -t proc proc /proc
  # Only this relay stays in the machine's network.
  socat "TCP-LISTEN:$API_PORT,bind=127.0.0.1,reuseaddr,fork,nodelay" UNIX-CONNECT:api.sock &
  exec unshare --net "$HERE/control.sh" isolated
fi

make_network() {
  ip link set lo up
  ip link add cluster type bridge
  ip address add "$CONTROL_IP/24" dev cluster
  ip address add "$ORIGIN_IP/24" dev cluster
  ip link set cluster up
  for node in "${NODES[@]}"; do ip route add "$(pod_range "$node")" via "$(node_ip "$node")"; done
  ip route add "$SERVICE_RANGE" via "$(node_ip "${NODES[0]}")"
  echo "nameserver $CONTROL_IP" >resolv.conf
  mount --bind resolv.conf /etc/resolv.conf
}

# The API server has the limits of a private GKE cluster. It shares its network with the tests, so the firewall knows it
# by a group of its own.
API_SERVER_GROUP=16443
limit_api_server() {
  local from=(iptables --append OUTPUT --match owner --gid-owner "$API_SERVER_GROUP" --out-interface cluster --protocol tcp --syn)
  "${from[@]}" --match multiport ! --destination-ports 443,10250 --jump REJECT
  cat >admission.yaml <<EOF
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
EOF
}

start_kubernetes() {
  cat >audit.yaml <<EOF
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, resources: [{group: streams.sluice.dev}]}]
EOF
  supervise log/etcd.log etcd --data-dir etcd --unsafe-no-fsync --heartbeat-interval 1000 --election-timeout 5000 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 --logger zap --log-level error
  supervise log/kube-apiserver.log setpriv --regid "$API_SERVER_GROUP" --keep-groups \
    kube-apiserver --etcd-servers http://127.0.0.1:2379 --admission-control-config-file admission.yaml \
    --audit-policy-file audit.yaml --audit-log-path audit.jsonl \
    --advertise-address "$CONTROL_IP" --secure-port "$API_PORT" --service-cluster-ip-range "$SERVICE_RANGE" \
    --tls-cert-file pki/apiserver.crt --tls-private-key-file pki/apiserver.key --client-ca-file pki/ca.crt \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction --allow-privileged \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file pki/service-accounts.pub --service-account-signing-key-file pki/service-accounts.key \
    --kubelet-client-certificate pki/admin.crt --kubelet-client-key pki/admin.key --kubelet-preferred-address-types InternalIP \
    --enable-aggregator-routing --proxy-client-cert-file pki/front-proxy.crt --proxy-client-key-file pki/front-proxy.key \
    --requestheader-client-ca-file pki/front-proxy-ca.crt --requestheader-allowed-names front-proxy \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group \
    --requestheader-extra-headers-prefix X-Remote-Extra- --feature-gates SizeBasedListCostEstimate=false
  supervise log/relay.log socat UNIX-LISTEN:api.sock,unlink-early,fork "TCP:127.0.0.1:$API_PORT,nodelay"
  await "the API server" curl --silent --fail --noproxy '*' --cacert pki/ca.crt "https://127.0.0.1:$API_PORT/readyz"

  local common=(--kubeconfig pki/admin.kubeconfig --leader-elect=false --secure-port 0)
  supervise log/kube-scheduler.log kube-scheduler "${common[@]}"
  supervise log/kube-controller-manager.log kube-controller-manager "${common[@]}" --kube-api-qps 200 --kube-api-burst 400 \
    --root-ca-file pki/ca.crt --service-account-private-key-file pki/service-accounts.key \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
}

start_dns() {
  cat >Corefile <<EOF
cluster.local {
  bind $CONTROL_IP
  errors
  kubernetes {
    kubeconfig pki/admin.kubeconfig sluice-dev
    pods insecure
  }
}
test {
  bind $CONTROL_IP
  template IN A {
    answer "{{ .Name }} 5 IN A $ORIGIN_IP"
  }
  template ANY ANY {
    rcode NOERROR
  }
}
. {
  bind $CONTROL_IP
  template ANY ANY {
    rcode NXDOMAIN
  }
}
EOF
  supervise log/coredns.log coredns -conf Corefile
}

start_stores() {
  cat >registry.yaml <<EOF
version: 0.1
log: {level: warn, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $STATE/registry}}
http: {addr: "$ORIGIN_IP:${REGISTRY#*:}", secret: development, tls: {certificate: pki/registry.crt, key: pki/registry.key}}
EOF
  supervise log/registry.log docker-registry serve registry.yaml
  mkdir -p s3/data/snapshots s3/metadata
  ROOT_ACCESS_KEY=sluice ROOT_SECRET_KEY=$(<pki/s3-secret) supervise log/s3.log \
    "$VERSITYGW" --quiet --port "$ORIGIN_IP:$S3_PORT" posix --sidecar "$STATE/s3/metadata" "$STATE/s3/data"
}

start_node() {
  mkdir "$1"
  (
    join_cgroup "$1"
    exec unshare --cgroup "$HERE/node.sh" launch "$1"
  ) >"log/$1.log" 2>&1 &
}

PATH=$KUBERNETES_TOOLS:$PATH
make_network
start_stores
limit_api_server
start_kubernetes
start_dns
nodes=()
for node in "${NODES[@]}"; do
  start_node "$node"
  nodes+=($!)
done
wait -n "${nodes[@]}"
