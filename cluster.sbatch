#!/usr/bin/env bash
# One run on a SLURM cluster. Submit it from a folder on the shared file system, with ray-a3c on the PATH:
#   sbatch cluster.sbatch PongNoFrameskip-v4 --total-steps 1e8
# Before the time limit it checkpoints and requeues itself; a requeued job goes on where it stopped.
#SBATCH --job-name=ray-a3c
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -uo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head_ip=$(python -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "${nodes[0]}") || exit 1
address=$head_ip:$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Never `ray stop` here: it would end your other jobs on a shared node.
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
start() { srun --nodes=1 --ntasks=1 --nodelist="$1" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" "${@:2}" & }
start "${nodes[0]}" --head --node-ip-address="$head_ip" --port="${address#*:}" --include-dashboard=false
until (: < "/dev/tcp/${address/://}") 2>/dev/null; do
  [ -n "$(jobs -rp)" ] && [ $SECONDS -lt 300 ] || { echo "error: Ray's head did not start" >&2; exit 1; }
  sleep 1
done
for node in "${nodes[@]:1}"; do start "$node" --address="$address"; done
python - "$address" "${#nodes[@]}" <<'PYTHON' || exit 1
import sys, time, ray
ray.init(sys.argv[1], logging_level="error")
for _ in range(300):
    if sum(node["Alive"] for node in ray.nodes()) >= int(sys.argv[2]):
        sys.exit()
    time.sleep(1)
sys.exit("error: not every node joined Ray within 5 minutes")
PYTHON

ray-a3c train --address "$address" --run-dir "runs/slurm-$SLURM_JOB_ID" --resume "$@" &
trainer=$! requeue=false
trap 'requeue=true; kill -TERM $trainer' USR1
trap 'kill -TERM $trainer' TERM   # pre-emption: SLURM requeues the job itself
# A trapped signal ends a `wait` early, so wait until the trainer has really gone.
while kill -0 $trainer 2>/dev/null; do wait $trainer; done
wait $trainer
status=$?
if $requeue && [ $status != 0 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
