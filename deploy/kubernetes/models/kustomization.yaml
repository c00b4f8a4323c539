# The base, serving the bundles in the folder `models` of a shared volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - files.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: rollcast
      spec:
        template:
          spec:
            containers:
              - name: rollcast
                env:
                  - {name: ROLLCAST_PATH, value: /files/models}
                volumeMounts:
                  - {name: files, mountPath: /files, readOnly: true}
            volumes:
              - name: files
                persistentVolumeClaim: {claimName: rollcast-files}
