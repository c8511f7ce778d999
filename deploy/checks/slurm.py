"""Run both Slurm recipes under a real single-node Slurm on loopback.

    apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
    sudo .venv/bin/python deploy/checks/slurm.py

The daemons run from a temporary folder in a network namespace that has only loopback, and use no
cgroups, so memory limits are not enforced. Nothing of an installed Slurm is read or changed.
"""

import os
import secrets
import sys
from pathlib import Path

from rehearsal import CLUSTER, DEPLOY, TRIALS, compare, processes, rehearsal, run, start, wait_until

SLURM_CONF = """
ClusterName=rehearsal
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192
PartitionName=main Nodes=localhost Default=YES
"""


def start_slurm(folder: Path) -> None:
    """Start munge, the controller and one node, and wait until it takes jobs."""
    Path("slurm.conf").write_text(SLURM_CONF.format(folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    Path("munge.key").touch(0o600)
    Path("munge.key").write_bytes(secrets.token_bytes(64))
    folder.chmod(0o711)  # munged wants everybody to be able to reach its socket
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    start("munged", "munged", "--foreground", f"--socket={folder}/munge.socket", *files)
    wait_until("munged", Path("munge.socket").exists, 20)
    for name in ("state", "spool"):
        Path(name).mkdir()
    start("slurmctld", "slurmctld", "-D")
    start("slurmd", "slurmd", "-D", "-N", "localhost")
    wait_until("the node", lambda: run("sinfo", "--noheader", "--format=%T") == "idle\n", 60)


def wait_for_tidiness() -> None:
    """Return once no job, no process of a job and no job's key is left."""
    daemons = {"munged", "slurmctld", "slurmd", "slurmscriptd"}
    wait_until("an empty queue", lambda: not run("squeue", "--noheader"), 90)
    wait_until("the jobs' processes", lambda: {p.name() for p in processes()} <= daemons, 60)
    if list(Path().glob(".dmvc-job-*")):
        sys.exit("a job left its folder behind")


def main() -> None:
    """Run both commands by each recipe, and requeue one job in mid-run."""
    with rehearsal() as folder:
        start_slurm(folder)
        submit = ["sbatch", "--parsable", "--ntasks=2", "--mem-per-cpu=2G"]
        for command in (CLUSTER, TRIALS):
            out = f"sbatch-{command[0]}"
            recipe = [f"--output={out}.log", DEPLOY / "slurm/dmvc.sbatch", *command, "-o", out]
            job = run(*submit, *recipe).strip()
            if command is CLUSTER:
                requeue(job, Path(f"{out}.log"))
            wait_until(out, lambda: not run("squeue", "--noheader"), 600)
            compare(out)
            wait_for_tidiness()

        os.environ["DASK_CONFIG"] = str(folder / "tls/dask.yaml")
        recipe = [DEPLOY / "slurm/jobqueue.py", "--jobs=2", "--memory=2GB", "--host=127.0.0.1"]
        for command in (CLUSTER, TRIALS):
            out = f"jobqueue-{command[0]}"
            run(sys.executable, *recipe, "--wait=300", "--", *command, "-o", out)
            compare(out)
            wait_for_tidiness()


def requeue(job: str, log: Path) -> None:
    """Stop a job in its third iteration, as a scheduler that preempts it would."""
    wait_until("iteration 3", lambda: log.exists() and "iteration 3" in log.read_text())
    run("scontrol", "requeue", job)
    wait_until("the requeue", lambda: run("squeue", "--noheader", "--format=%T") == "PENDING\n")
    run("scontrol", "update", f"JobId={job}", "StartTime=now")
    wait_until("the second attempt", lambda: log.read_text().count("checking values") == 2)
    print(f"job {job} was requeued in mid-run, and has started again", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] != ["--isolated"]:
        # srun listens on every interface, whatever slurm.conf says.
        # Slurm resolves no name on a host whose one address is 127.0.0.1.
        loopback = 'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
        isolated = ["unshare", "--net", "sh", "-c", loopback, "isolated"]
        os.execvp("unshare", [*isolated, sys.executable, __file__, "--isolated"])
    main()
