# A cluster of machines that you own. Each needs sshd, rsync and the same python3, 3.11 or newer.
# Fill in the addresses and the user, then run `ray up cluster-local.yaml --no-config-cache` from this folder.
cluster_name: ray-a3c-local

provider:
  type: local
  head_ip: YOUR_HEAD_IP
  worker_ips: [YOUR_FIRST_WORKER_IP, YOUR_SECOND_WORKER_IP]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/ray_a3c   # the head gets a copy, to reach the workers: make a key for this alone

file_mounts:
  ~/ray_a3c: .
rsync_exclude: [.git, .venv]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/ray_a3c/cluster-setup.sh

# Each node takes the address by which ssh reached it. Ray would take that of its route to the internet.
# The first autoscaler is used, as the second takes this provider's head for a worker.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3) --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
