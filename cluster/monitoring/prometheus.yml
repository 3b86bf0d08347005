# Run on the head node:
#   prometheus --config.file=prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 10s
scrape_configs:
  - job_name: ray
    authorization:
      # The path of the cluster's token file in the Docker image.
      credentials_file: /home/tfscale/.ray/auth_token
    file_sd_configs:
      # Ray updates this service discovery file as nodes join and leave.
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
