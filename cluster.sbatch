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
# Without --cpus-per-task, srun in SLURM 22.05 to 23.02 gives a task one CPU.
one_task=(srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
# Another node looks the head up, because a host's own name often resolves to 127.0.1.1 on itself.
look_up='import socket, sys; print(socket.gethostbyname(sys.argv[1]))'
head_ip=${HEAD_IP:-$("${one_task[@]}" --nodelist="${nodes[-1]}" python -c "$look_up" "${nodes[0]}")} || exit 1
if [[ $head_ip == 127.* && ${#nodes[@]} -gt 1 ]]; then
  echo "error: ${nodes[0]} resolves to $head_ip on ${nodes[-1]}. Set HEAD_IP to the first node's address." >&2
  exit 1
fi
address=$head_ip:$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_JOB_CONFIG_JSON_ENV_VAR={}   # every node sees this folder, so it is not zipped and shipped

# Left to itself, Ray counts all of a node's GPUs, and not only the job's.
start='exec ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "$@"'
# Pre-emption sends SIGTERM to every process at once, and the learner, on the head, must live to be saved.
deaf='import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]); os.execvp("bash", sys.argv[1:])'
python -c "$deaf" bash -c "$start" ray --head --node-ip-address="$head_ip" --port="${address#*:}" \
  --include-dashboard=false &
head=$!
# Never `ray stop` here: it would end your other jobs on a shared node.
trap '{ kill -KILL $head; kill $(jobs -p); wait; } 2>/dev/null' EXIT
until (: < "/dev/tcp/${address/://}") 2>/dev/null; do
  [ -n "$(jobs -rp)" ] && [ $SECONDS -lt 300 ] || { echo "error: Ray's head did not start" >&2; exit 1; }
  sleep 1
done
for node in "${nodes[@]:1}"; do
  "${one_task[@]}" --nodelist="$node" bash -c "$start" ray --address="$address" &
done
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
# Pre-emption, after which SLURM requeues the job itself. It may have signalled the trainer too, and a second
# signal would cut the checkpoint short, so this one waits.
trap 'sleep 10 && kill -TERM $trainer &' TERM
# A trapped signal ends a `wait` early, so wait until the trainer has really gone.
while kill -0 $trainer 2>/dev/null; do wait $trainer; done
wait $trainer
status=$?
if $requeue && [ $status != 0 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit $status
