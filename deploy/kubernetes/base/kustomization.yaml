# The service, with the built-in model alone, and one Redis. It needs the secret `rollcast`: see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../redis
  - redis.yaml
  - rollcast.yaml
  - scaling.yaml
