# Adds a daily update of one model to ../models or ../gpu.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cronjob.yaml
configMapGenerator:
  - name: rollcast-finetune
    literals:
      - MODEL=load
      - FILE=recent.csv
