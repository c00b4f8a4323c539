apiVersion: apps/v1
kind: Deployment
metadata:
  name: rollcast
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rollcast}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollcast}
    spec:
      # The service below would set ROLLCAST_PORT to tcp://..., and that is one of Rollcast's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: rollcast}
      containers:
        - name: rollcast
          image: rollcast:0.1.0
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: ROLLCAST_API_KEY
              valueFrom:
                secretKeyRef: {name: rollcast, key: api-key}
            - name: ROLLCAST_READ_KEY
              valueFrom:
                secretKeyRef: {name: rollcast, key: read-key}
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: rollcast, key: redis-password}
            - name: ROLLCAST_REDIS
              value: redis://:$(REDIS_PASSWORD)@rollcast-redis:6379
          # One worker uses one core. A CPU limit would only add pauses to its latency.
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 1Gi}
          # Half an hour, since the first start after an upgrade may have to migrate the store.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 900
          # Not /readyz: a restart would not bring the store back.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # Requests go on arriving until every node has heard that the pod is leaving.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: rollcast
  labels: {app.kubernetes.io/name: rollcast}
spec:
  selector: {app.kubernetes.io/name: rollcast}
  ports:
    - {name: http, port: 8000, targetPort: http}
