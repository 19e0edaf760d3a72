apiVersion: 1
providers:
  - name: sigmaserve
    type: file
    options:
      path: /etc/grafana/provisioning/dashboards
