# A Ray cluster of your own machines on a private network. Each needs Docker and SSH access.
# Replace each YOUR_ placeholder, and then run:
#   ray up cluster/hosts.yaml
#   ray dashboard cluster/hosts.yaml
# Ray listens on head_ip and worker_ips, so use private addresses.
cluster_name: tfscale
auth_mode: token

provider:
  type: local
  head_ip: YOUR_HEAD_ADDRESS
  worker_ips: [YOUR_FIRST_WORKER_ADDRESS, YOUR_SECOND_WORKER_ADDRESS]
auth:
  ssh_user: YOUR_USER

# To use a shared disk instead of S3, add "-v /data:/data" to run_options.
docker:
  image: YOUR_REGISTRY/tfscale:cuda
  container_name: tfscale
  run_options: [--ulimit nofile=65536:65536]

# The image contains all dependencies, so the nodes need no setup commands.
setup_commands: []
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
