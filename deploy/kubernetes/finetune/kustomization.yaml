# A daily update of one model. List it beside ../models or ../gpu, whose volume it uses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cronjob.yaml
configMapGenerator:
  - name: rollcast-finetune
    literals:
      - MODEL=load
      - FILE=recent.csv
