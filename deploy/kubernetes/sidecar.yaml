# One proxy beside each agent. Containers of a pod share a network, so no NetworkPolicy can tell
# them apart: nftables rules do, by user. They need NET_ADMIN for one short init container.
# Each proxy keeps a CA of its own on its volume, which only its own agent trusts.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-egress-policy
data:
  policy.yaml: |
    version: 1
    network:
      allow: [example.com]
---
# What `egressd env` prints in the init container below.
apiVersion: v1
kind: ConfigMap
metadata:
  name: agent-egress-proxy
data:
  HTTP_PROXY: http://127.0.0.1:3128
  HTTPS_PROXY: http://127.0.0.1:3128
  ALL_PROXY: http://127.0.0.1:3128
  NO_PROXY: localhost,127.0.0.1,::1,0.0.0.0
  http_proxy: http://127.0.0.1:3128
  https_proxy: http://127.0.0.1:3128
  all_proxy: http://127.0.0.1:3128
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
    -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=3128
    -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128
    -Djavax.net.ssl.trustStore=/egressd/egressd-cacerts
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  replicas: 1
  serviceName: agent
  selector:
    matchLabels: {app.kubernetes.io/name: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: agent}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      # egressd answers the agent's every query, so a name must be asked as it is written, before any
      # search domain is tried.
      dnsConfig:
        options: [{name: ndots, value: "1"}]
      securityContext:
        fsGroup: 10128
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: confine
          image: egressd:0.1.0
          command: [nft, -f, /usr/share/egressd/local.nft]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
        # Starts before the agent, and stops after it.
        - name: egressd
          image: egressd:0.1.0
          restartPolicy: Always
          args:
            - serve
            - --policy=/etc/egressd/policy.yaml
            - --state=/var/lib/egressd/state
            - --listen-transparent=127.0.0.1:3129
            - --listen-dns=127.0.0.1:3153
            - --admin=0.0.0.0:9128
            - --threads=1
          ports:
            - {name: admin, containerPort: 9128}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 10128
            runAsGroup: 10128
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/egressd, readOnly: true}
            - {name: spool, mountPath: /var/lib/egressd}
        # Fetches the gateway's CA, and writes the files that the agent's variables name.
        - name: trust
          image: egressd:0.1.0
          args: [env, "--proxy=http://127.0.0.1:3128", --dir=/egressd]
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
            - configMapRef: {name: agent-egress-proxy}
          # The rules hold only while the agent can neither become user 10128 nor change them.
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
        - name: policy
          configMap: {name: agent-egress-policy}
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
