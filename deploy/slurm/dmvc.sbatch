#!/usr/bin/env bash
# Run one dmvc command on a cluster that lives as long as the job, with a worker per task.
#   sbatch --ntasks 16 deploy/slurm/dmvc.sbatch cluster data.zarr -k 10 -o out
# Submit from a folder that every node sees, with dmvc's environment active.
#SBATCH --job-name=dmvc
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --open-mode=append
#SBATCH --no-kill
set -euo pipefail

private=$(mktemp -d "$PWD/.dmvc-job-XXXXXX")
finish() {
    rm -r "$private"
    # shellcheck disable=SC2046
    kill $(jobs -p) 2>/dev/null || true
    wait
}
trap finish EXIT

# Other users share the nodes' network, so the job gets a key of its own.
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 \
    -subj /CN=dmvc -addext keyUsage=critical,digitalSignature,keyCertSign \
    -keyout "$private/key.pem" -out "$private/cert.pem"
cluster=(--scheduler-file "$private/scheduler.json" --tls-ca-file "$private/cert.pem"
    --tls-cert "$private/cert.pem" --tls-key "$private/key.pem")
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True DASK_LOGGING__DISTRIBUTED=warning
# Freed arrays are kept for reuse. Under Dask's own values each one goes back to the system.
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

threads=${SLURM_CPUS_PER_TASK:-1}
memory=$((${SLURM_MEM_PER_CPU:?give --mem-per-cpu, not --mem} * threads))MiB
dask scheduler --host "${DMVC_HOST:-$SLURMD_NODENAME}" --port 0 --dashboard-address 127.0.0.1:0 \
    "${cluster[@]}" &>>"dask-$SLURM_JOB_ID.log" &
srun --cpus-per-task "$threads" --no-kill --kill-on-bad-exit=0 --wait=0 \
    dask worker --nthreads "$threads" --memory-limit "$memory" --dashboard-address 127.0.0.1:0 \
    --death-timeout 300 "${cluster[@]}" &>>"dask-$SLURM_JOB_ID.log" &

# A job that Slurm has requeued goes on from its last finished step.
if [[ ${SLURM_RESTART_COUNT:-0} -gt 0 ]]; then
    again=()
    for word in "$@"; do
        # A sweep has replaced the earlier one by now. Other commands replace output at their end.
        [[ $word == --overwrite && $1 =~ ^(trials|audit)$ ]] || again+=("$word")
    done
    [[ $1 == convert ]] || again+=(--resume)
    set -- "${again[@]}"
fi
dmvc "$@" "${cluster[@]}" --min-workers "$SLURM_NTASKS" --wait 300
