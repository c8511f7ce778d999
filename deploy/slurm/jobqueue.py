"""Run one dmvc command with a Slurm job per worker, so that work starts when the first does.

    deploy/make-tls.sh tls && export DASK_CONFIG=$PWD/tls/dask.yaml
    python deploy/slurm/jobqueue.py --jobs 16 -- cluster data.zarr -k 10 -o out

The scheduler and the driver run here. Queue and account may also come from Dask's jobqueue.yaml.
"""

import argparse
import signal
import socket
import subprocess
import sys

from dask_jobqueue import SLURMCluster
from distributed import Security


def make_cluster(asked: argparse.Namespace) -> SLURMCluster:
    """Start a scheduler that has no jobs yet."""
    security = Security()
    if not security.require_encryption:
        sys.exit("run deploy/make-tls.sh FOLDER, and export DASK_CONFIG=FOLDER/dask.yaml")
    return SLURMCluster(
        job_name="dmvc-worker",
        queue=asked.queue,
        account=asked.account,
        walltime=asked.time,
        cores=1,
        memory=asked.memory,
        death_timeout=300,
        protocol="tls://",
        security=security,
        scheduler_options={"host": asked.host, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
        # Freed arrays are kept for reuse. Under Dask's own values each goes back to the system.
        job_script_prologue=[
            "export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432"
        ],
    )


def parse(arguments: list[str]) -> argparse.Namespace:
    """Read this script's options, and after ``--`` those of dmvc."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=4, help="workers, each a job on one core")
    parser.add_argument("--memory", default="4GB", help="for each job")
    parser.add_argument("--time", default="04:00:00", help="for each job")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--host", default=socket.gethostname(), help="as the nodes reach this one")
    parser.add_argument("--wait", default="86400", help="seconds for the first job to start")
    parser.add_argument("command", nargs="+", help="the arguments of dmvc")
    return parser.parse_args(arguments)


def main() -> int:
    """Submit the workers, run the command, and cancel them however it ends."""
    asked = parse(sys.argv[1:])
    with make_cluster(asked) as cluster:
        there = ["--scheduler", cluster.scheduler_address, "--wait", asked.wait]
        with subprocess.Popen([sys.executable, "-m", "dmvc", *asked.command, *there]) as driver:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal tells the driver itself.
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: driver.terminate())
            cluster.scale(jobs=asked.jobs)
        return driver.returncode


if __name__ == "__main__":
    sys.exit(main())
