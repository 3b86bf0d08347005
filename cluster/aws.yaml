# A small head node, and an autoscaling group of 0 to 8 GPU workers on spot instances.
# Replace each YOUR_ placeholder, and then run:
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml
# Ray's default security group allows only SSH and traffic between the cluster's nodes.
cluster_name: tfscale
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head runs the driver. With 0 CPUs, Ray schedules no workers on the head.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # The head's role needs access to the S3 bucket, EC2 permissions to start workers, and
      # iam:PassRole on the workers' role.
      IamInstanceProfile: {Name: YOUR_PROFILE_FOR_THE_HEAD}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: YOUR_PROFILE_WITH_ACCESS_TO_THE_BUCKET}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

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
