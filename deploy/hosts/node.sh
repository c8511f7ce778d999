#!/usr/bin/env bash
# Run this host's part of a cluster, until Ctrl-C. HOST is the scheduler's name or address.
#   export DASK_CONFIG=tls/dask.yaml              on every host; deploy/make-tls.sh writes it
#   node.sh scheduler HOST
#   node.sh worker HOST [--nworkers 8 ...]        one single-thread worker per core by default
#   dmvc cluster ... --scheduler tls://HOST:8786
set -euo pipefail
usage="usage: node.sh scheduler|worker HOST [options of dask]"
role=${1:?$usage} host=${2:?$usage} port=${DMVC_PORT:-8786}
shift 2

# Without certificates Dask then refuses to start, rather than run code for anybody who connects.
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
: "${DASK_CONFIG:?run deploy/make-tls.sh FOLDER, and export DASK_CONFIG=FOLDER/dask.yaml}"
# Freed arrays are kept for reuse. Under Dask's own values each one goes back to the system.
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

case $role in
scheduler) exec dask scheduler --host "$host" --port "$port" --dashboard-address 127.0.0.1:8787 "$@" ;;
worker) exec dask worker "tls://$host:$port" --nworkers "$(getconf _NPROCESSORS_ONLN)" --nthreads 1 \
    --dashboard-address 127.0.0.1:0 "$@" ;;
*) echo "$usage" >&2 && exit 2 ;;
esac
