# A shared gateway; agents.yaml is the other half. It expects two Secrets. `egressd-stores` has the
# keys `postgres` and `redis`, each a URL; to go without either, remove its flag. `egressd-ca` is
# the CA with which every replica signs:
#
#   egressd ca --create ca
#   kubectl -n egressd create secret tls egressd-ca --cert ca/ca.pem --key ca/ca.key
#
# Pods name their name server by address, so the Service has a fixed one. Replace 10.96.0.128, here and
# in agents.yaml, with a free address of your cluster's service range.
apiVersion: v1
kind: Namespace
metadata:
  name: egressd
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: egressd-policy
  namespace: egressd
data:
  # An edit reaches running replicas without a restart.
  policy.yaml: |
    version: 1
    network:
      allow: [example.com]
    audit:
      max_size: 8GiB
    clients:
      # Whoever the NetworkPolicy admits. Give each team or agent a client with a token instead.
      default:
        quotas: {requests: 5000/s, connections: 50000}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: egressd
  namespace: egressd
spec:
  replicas: 3
  serviceName: egressd-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: egressd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: egressd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9128"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # 5 s to leave the Service, 25 s to drain, then time to ship the last events.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10128
        runAsGroup: 10128
        fsGroup: 10128
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: egressd}
      containers:
        - name: egressd
          image: egressd:0.1.0
          args:
            - serve
            - --policy=/etc/egressd/policy.yaml
            - --state=/var/lib/egressd/state
            - --listen=0.0.0.0:3128
            - --listen-transparent=0.0.0.0:3129
            - --listen-dns=0.0.0.0:3153
            # Every name leads to the Service, since an agent's pod may not have firewall rules.
            - --dns-answer=10.96.0.128
            - --admin=0.0.0.0:9128
            - --ca-cert=/run/egressd-ca/tls.crt
            - --ca-key=/run/egressd-ca/tls.key
            - --threads=2
            - --postgres-file=/run/egressd/postgres
            - --redis-file=/run/egressd/redis
            - --replicas=3
          env:
            # Without this Secret, each replica makes a token of its own.
            - name: EGRESSD_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: egressd-admin, key: token, optional: true}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: transparent, containerPort: 3129}
            - {name: dns, containerPort: 3153, protocol: UDP}
            - {name: dns-tcp, containerPort: 3153}
            - {name: admin, containerPort: 9128}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/egressd, readOnly: true}
            - {name: stores, mountPath: /run/egressd, readOnly: true}
            - {name: ca, mountPath: /run/egressd-ca, readOnly: true}
            - {name: spool, mountPath: /var/lib/egressd}
      volumes:
        - name: policy
          configMap: {name: egressd-policy}
        - name: stores
          secret: {secretName: egressd-stores, defaultMode: 0440}
        - name: ca
          secret: {secretName: egressd-ca, defaultMode: 0440}
  # Each replica keeps its spool, so one that is killed ships the rest when it comes back.
  volumeClaimTemplates:
    - metadata: {name: spool}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 16Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: egressd
  namespace: egressd
spec:
  clusterIP: 10.96.0.128
  selector: {app.kubernetes.io/name: egressd}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
    - {name: http, port: 80, targetPort: transparent}
    - {name: https, port: 443, targetPort: transparent}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
---
apiVersion: v1
kind: Service
metadata:
  name: egressd-replicas
  namespace: egressd
spec:
  clusterIP: None
  # Prometheus must still find a replica that is refusing traffic.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: egressd}
  ports:
    - {name: admin, port: 9128, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: egressd
  namespace: egressd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: egressd}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: egressd
  namespace: egressd
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: egressd}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {egressd/agents: "true"}
      ports:
        - {protocol: TCP, port: 3128}
        - {protocol: TCP, port: 3129}
        - {protocol: TCP, port: 3153}
        - {protocol: UDP, port: 3153}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {protocol: TCP, port: 9128}
