# As ../models, with an NVIDIA GPU for each replica.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../models
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: rollcast
      spec:
        # An extra pod would wait for ever where no GPU is spare.
        strategy:
          rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: rollcast
                image: rollcast-gpu:0.1.0
                resources:
                  requests: {memory: 2Gi}
                  limits: {memory: 4Gi, nvidia.com/gpu: "1"}
