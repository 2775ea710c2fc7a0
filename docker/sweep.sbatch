#!/bin/bash
# Runs a sweep on the nodes of a SLURM allocation. The arguments go to `dgtune run`:
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=16 docker/sweep.sbatch sweep.yaml --out /shared/sweeps/pacs
#SBATCH --job-name=dgtune
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
# SIGTERM two minutes before the time limit stops the sweep cleanly. Submit the same command to resume it.
#SBATCH --signal=B:TERM@120
set -euo pipefail

if ((SLURM_JOB_NUM_NODES == 1)); then
    unset RAY_ADDRESS
    exec dgtune run "$@"
fi

RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
export MALLOC_MMAP_THRESHOLD_=4294967296 MALLOC_TRIM_THRESHOLD_=4294967296
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# The port depends on the job, because jobs may share a node.
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=${nodes[0]}:$port

# A head node queries cloud metadata addresses unless this file is in its HOME.
head_home=$(mktemp --directory)
echo "{}" >"$head_home/ray_bootstrap_config.yaml"

start_node() {
    local node=$1 home=$2
    shift 2
    srun --nodes=1 --ntasks=1 --nodelist="$node" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        env -u RAY_ADDRESS HOME="$home" DGTUNE_REAL_HOME="$HOME" \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --min-worker-port=0 --max-worker-port=0 \
        --dashboard-agent-listen-port=0 "$@" &
}

start_node "${nodes[0]}" "$head_home" --head --port="$port" --include-dashboard=false
for node in "${nodes[@]:1}"; do
    start_node "$node" "$HOME" --address="$RAY_ADDRESS"
done
for _ in {1..60}; do
    ray status >/dev/null 2>&1 && break
    sleep 2
done
# SLURM stops the Ray nodes when this process exits.
exec dgtune run "$@"
