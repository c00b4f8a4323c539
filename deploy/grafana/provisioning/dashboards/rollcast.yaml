apiVersion: 1
providers:
  - name: Rollcast
    folder: Rollcast
    type: file
    options:
      path: /etc/grafana/dashboards
