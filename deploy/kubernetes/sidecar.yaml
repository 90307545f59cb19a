# One proxy beside each agent. Containers of a pod share a network, so no NetworkPolicy can tell
# them apart: nftables rules do, by user. They need NET_ADMIN for one short init container.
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
      containers:
        - name: agent
          image: your-agent:1
          env:
            - {name: HTTP_PROXY, value: "http://127.0.0.1:3128"}
            - {name: HTTPS_PROXY, value: "http://127.0.0.1:3128"}
            - {name: NO_PROXY, value: "localhost,127.0.0.1,::1"}
            - {name: http_proxy, value: "http://127.0.0.1:3128"}
            - {name: https_proxy, value: "http://127.0.0.1:3128"}
            - {name: no_proxy, value: "localhost,127.0.0.1,::1"}
          # The rules hold only while the agent can neither become user 10128 nor change them.
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: policy
          configMap: {name: agent-egress-policy}
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 4Gi}
