#!/usr/bin/env bash
#SBATCH --job-name=abas
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=8:00:00
#SBATCH --requeue
#
# sbatch workers/slurm.sh RUN --source catalogue/ --target camera/ [more flags of abas search]
#
# The head and the search run on the first node, and every node runs trials. A job that is
# pre-empted and requeued goes on with RUN.
set -euo pipefail
run=${1:?give the folder of the run, then the flags of abas search}
shift

RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN
export ABAS_CACHE=${ABAS_CACHE:-${TMPDIR:-/tmp}/abas-$(id -un)}
host=${SLURMD_NODENAME:?submit this script with sbatch}
port=$((20000 + SLURM_JOB_ID % 10000))

nodes=()
trap 'kill "${nodes[@]}" 2>/dev/null; wait' EXIT
abas cluster head --host "$host" --port "$port" &
nodes+=($!)
until (: <"/dev/tcp/$host/$port") 2>/dev/null; do
    kill -0 "${nodes[0]}"
    sleep 1
done
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes="$others" --ntasks="$others" --exclude="$host" --no-kill \
        abas cluster join "$host:$port" &
    nodes+=($!)
fi

if [[ -e $run/run.json ]]; then
    abas resume "$run" --address "$host:$port"
else
    abas search --out "$run" --address "$host:$port" "$@"
fi
