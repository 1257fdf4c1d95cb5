# An AWS cluster: a GPU head that holds the learner, and CPU spot workers that come and go with demand.
# Run `ray up cluster.yaml --no-config-cache` from this folder. docs/clusters.md has the steps, costs and ports.
cluster_name: ray-a3c
max_workers: 8
idle_timeout_minutes: 5
upscaling_speed: 8

provider:
  type: aws
  region: us-east-1            # the only line that names a region
  cache_stopped_nodes: false   # `ray down` terminates nodes; stopped ones would go on costing

auth:
  ssh_user: ubuntu

# EC2 looks up each image in its region at launch. Both are Ubuntu 24.04, so both have the same Python.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}        # its cores are for the learner and the driver
    node_config:
      InstanceType: g6.xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  spot_worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    labels: {ray.io/market-type: spot}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 40, VolumeType: gp3}}

file_mounts:
  ~/ray_a3c: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/ray_a3c/cluster-setup.sh
head_setup_commands:
  - ~/ray_a3c_env/bin/pip install --quiet boto3

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
