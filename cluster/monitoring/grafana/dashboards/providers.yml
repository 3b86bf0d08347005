apiVersion: 1
providers:
  - name: tfscale
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
  - name: Ray
    type: file
    options:
      path: /tmp/ray/session_latest/metrics/grafana/dashboards
