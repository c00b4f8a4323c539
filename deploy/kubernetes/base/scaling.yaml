apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: rollcast
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: rollcast}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rollcast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: rollcast}
