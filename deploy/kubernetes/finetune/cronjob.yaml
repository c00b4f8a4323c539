apiVersion: batch/v1
kind: CronJob
metadata:
  name: rollcast-finetune
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: finetune
              image: rollcast-train:0.1.0
              command:
                - rollcast
                - finetune
                - /files/runs/$(MODEL)
                - /files/$(FILE)
                - --out=/files/runs/$(MODEL)
                - --publish=/files/models/$(MODEL)
              envFrom:
                - configMapRef: {name: rollcast-finetune}
              env:
                # Or torch starts a thread for each core of the node.
                - {name: OMP_NUM_THREADS, value: "2"}
              resources:
                requests: {cpu: "2", memory: 2Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: files, mountPath: /files}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: files
              persistentVolumeClaim: {claimName: rollcast-files}
            - {name: tmp, emptyDir: {}}
