apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rollcast-files
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# An idle pod to copy files through, since the service's own pods cannot write to the volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rollcast-files
spec:
  serviceName: rollcast-files
  selector:
    matchLabels: {app.kubernetes.io/name: rollcast-files}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rollcast-files}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: files
          image: rollcast:0.1.0
          command: [sh, -c, mkdir -p /files/models /files/runs && exec sleep infinity]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /files}
      volumes:
        - name: files
          persistentVolumeClaim: {claimName: rollcast-files}
