# A small head node, and an autoscaling group of 0 to 8 GPU workers on spot instances.
# Replace each YOUR_ placeholder, and then run:
#   ray up cluster/gcp.yaml
#   ray dashboard cluster/gcp.yaml
# This file adds no firewall rule and no public IP address, so run both commands inside the VPC.
cluster_name: tfscale
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: YOUR_PROJECT
  region: us-central1
  availability_zone: us-central1-a
  use_internal_ips: true
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head runs the driver. With 0 CPUs, Ray schedules no workers on the head.
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
      networkInterfaces: &private
        - subnetwork: projects/YOUR_PROJECT/regions/us-central1/subnetworks/YOUR_SUBNET_WITH_NAT
      disks: &disks
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 200
            sourceImage: YOUR_IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      networkInterfaces: *private
      disks: *disks
      scheduling:
        provisioningModel: SPOT
        instanceTerminationAction: DELETE
        onHostMaintenance: TERMINATE

# Copy the bucket's HMAC keys to the container user's home directory. docs/clusters.md shows how
# to set the bucket's endpoint in the job file.
file_mounts:
  ~/.aws/credentials: YOUR_CREDENTIALS_FILE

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
