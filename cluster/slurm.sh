#!/usr/bin/env bash
# Run one tfscale job on several Slurm nodes. Activate tfscale's environment, and then run:
#   sbatch --nodes=4 --gpus-per-node=1 cluster/slurm.sh predict --all-cells --out predictions
# A requeued job resumes. For a single node, run `tfscale submit` without this script.
#SBATCH --job-name=tfscale
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

# Ports and directories are derived from SLURM_JOB_ID, so that several jobs can share a node.
port=$((20000 + SLURM_JOB_ID % 3000 * 3))
dashboard=$((port + 1))
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head="${nodes[0]}:$port"

# On exit, terminate only the Ray processes that this script started.
trap 'jobs -p | xargs -r kill; wait' EXIT

# Ray makes its temporary directory accessible to all users, so create a parent with mode 700.
srun --ntasks-per-node=1 install -d -m 700 "/tmp/ray-$SLURM_JOB_ID"

start_node() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="${nodes[$1]}" \
    ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --dashboard-agent-listen-port=0 \
    --min-worker-port=0 --max-worker-port=0 --temp-dir="/tmp/ray-$SLURM_JOB_ID/$1" \
    "${@:2}" >/dev/null &
}

wait_for_nodes() {
  for _ in $(seq 60); do
    sleep 2
    alive=$(ray list nodes --address="http://127.0.0.1:$dashboard" 2>/dev/null | grep -c ALIVE) || true
    if ((alive >= $1)); then return; fi
  done
  echo "Only $alive of $1 Ray nodes started." >&2
  return 1
}

# This script runs on the first node, so the dashboard can listen on the loopback interface only.
start_node 0 --head --port="$port" --dashboard-host=127.0.0.1 \
  --dashboard-port="$dashboard" --ray-client-server-port="$((port + 2))"
wait_for_nodes 1
for ((index = 1; index < ${#nodes[@]}; index++)); do
  start_node "$index" --address="$head"
done
wait_for_nodes "${#nodes[@]}"

tfscale submit "$@" --address "http://127.0.0.1:$dashboard"
