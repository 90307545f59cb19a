# A namespace whose pods have no way out but the gateway. The cluster's network plugin must
# enforce NetworkPolicy.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    egressd/agents: "true"
    # Also forbids hostNetwork, which no NetworkPolicy binds.
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-through-egressd
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: egressd}
          podSelector:
            matchLabels: {app.kubernetes.io/name: egressd}
      ports:
        - {protocol: TCP, port: 3128}
    # Only for finding the gateway, but data can leave in queries. To close that, put the
    # Service's cluster IP in the ConfigMap below, and remove this rule.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
# For each agent's container: envFrom: [{configMapRef: {name: egressd-proxy}}]
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressd-proxy
  namespace: agents
data:
  HTTP_PROXY: http://egressd.egressd.svc:3128
  HTTPS_PROXY: http://egressd.egressd.svc:3128
  NO_PROXY: localhost,127.0.0.1,::1
  http_proxy: http://egressd.egressd.svc:3128
  https_proxy: http://egressd.egressd.svc:3128
  no_proxy: localhost,127.0.0.1,::1
