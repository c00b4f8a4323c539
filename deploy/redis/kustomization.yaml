# Lets the Kubernetes manifests use the same file as compose.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: rollcast-redis
    files: [redis.conf]
