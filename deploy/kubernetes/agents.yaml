# A namespace whose pods have no way out but the gateway, for DNS too. The cluster's network plugin
# must enforce NetworkPolicy.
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
        - {protocol: TCP, port: 3129}
        - {protocol: TCP, port: 3153}
        - {protocol: UDP, port: 3153}
---
# What `egressd env` prints in the init container below. Ports 80 and 443 work without the proxy
# variables too.
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressd-proxy
  namespace: agents
data:
  HTTP_PROXY: http://egressd.egressd.svc:3128
  HTTPS_PROXY: http://egressd.egressd.svc:3128
  ALL_PROXY: http://egressd.egressd.svc:3128
  NO_PROXY: localhost,127.0.0.1,::1,0.0.0.0
  http_proxy: http://egressd.egressd.svc:3128
  https_proxy: http://egressd.egressd.svc:3128
  all_proxy: http://egressd.egressd.svc:3128
  no_proxy: localhost,127.0.0.1,::1,0.0.0.0
  SSL_CERT_FILE: /egressd/egressd-bundle.pem
  CURL_CA_BUNDLE: /egressd/egressd-bundle.pem
  REQUESTS_CA_BUNDLE: /egressd/egressd-bundle.pem
  PIP_CERT: /egressd/egressd-bundle.pem
  GIT_SSL_CAINFO: /egressd/egressd-bundle.pem
  CARGO_HTTP_CAINFO: /egressd/egressd-bundle.pem
  AWS_CA_BUNDLE: /egressd/egressd-bundle.pem
  GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: /egressd/egressd-bundle.pem
  HTTPLIB2_CA_CERTS: /egressd/egressd-bundle.pem
  NIX_SSL_CERT_FILE: /egressd/egressd-bundle.pem
  DENO_CERT: /egressd/egressd-bundle.pem
  CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE: /egressd/egressd-bundle.pem
  CONDA_SSL_VERIFY: /egressd/egressd-bundle.pem
  BUNDLE_SSL_CA_CERT: /egressd/egressd-bundle.pem
  npm_config_cafile: /egressd/egressd-bundle.pem
  NODE_EXTRA_CA_CERTS: /egressd/ca.pem
  NODE_USE_ENV_PROXY: "1"
  NODE_OPTIONS: --require=/egressd/egressd-fetch-proxy.cjs
  JAVA_TOOL_OPTIONS: >-
    -Dhttp.proxyHost=egressd.egressd.svc -Dhttp.proxyPort=3128
    -Dhttps.proxyHost=egressd.egressd.svc -Dhttps.proxyPort=3128
    -Djavax.net.ssl.trustStore=/egressd/egressd-cacerts
---
# An agent. Set its image and replicas, or copy the DNS settings, `trust` and `envFrom` into your own pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  namespace: agents
spec:
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      automountServiceAccountToken: false
      # The Service in gateway.yaml. The cluster's own name server would pass queries on.
      dnsPolicy: None
      dnsConfig:
        nameservers: [10.96.0.128]
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Fetches the gateway's CA, and writes the files that the agent's variables name.
        - name: trust
          image: egressd:0.1.0
          args: [env, "--proxy=http://egressd.egressd.svc:3128", --dir=/egressd]
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /egressd}
      containers:
        - name: agent
          image: your-agent:1
          envFrom:
            - configMapRef: {name: egressd-proxy}
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: trust, mountPath: /egressd, readOnly: true}
      volumes:
        - name: trust
          emptyDir: {}
