# shellcheck shell=bash
# Sourced after common.sh: the credentials and the API server of a Kubernetes lab, in the current directory.

# make_credentials ADDRESS: for an API server that is also reached at ADDRESS. Keeps those that are there.
make_credentials() {
  export KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/cache
  [ ! -e kubeconfig ] || return 0
  local token new=(req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365)
  openssl "${new[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt 2>openssl.log
  # A certificate apart from the CA's: rustls refuses a CA certificate as a server's own.
  openssl "${new[@]}" -subj /CN=apiserver -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:127.0.0.1,IP:$1,DNS:localhost" 2>>openssl.log
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]
END
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin, namespace: default}}]
clusters: [{name: lab, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
END
}

# start_api_server FLAG...: with etcd, and a proxy on port 8001 that acts as the administrator.
start_api_server() {
  start etcd etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 --heartbeat-interval 10 \
    --election-timeout 100 --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  # WatchList needs progress notifications, which etcd 3.4.16 lacks.
  start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --feature-gates WatchList=false \
    --bind-address 0.0.0.0 --authorization-mode RBAC --token-auth-file tokens.csv --client-ca-file ca.crt \
    --tls-cert-file server.crt --tls-private-key-file server.key \
    --audit-policy-file audit.yaml --audit-log-path audit.log --shutdown-watch-termination-grace-period 1s \
    --service-account-issuer lab --service-account-key-file accounts.key \
    --service-account-signing-key-file accounts.key "$@"
  await kubectl get --raw /readyz
  start kubectl-proxy kubectl proxy --port 8001
}
