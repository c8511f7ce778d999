"""``dmvc submit``, ``dmvc status`` and ``dmvc cancel``."""

import json
import secrets
import time
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dmvc.cli.console import say
from dmvc.cli.placement import Placement
from dmvc.errors import InputError, RunError
from dmvc.redaction import without_secrets

if TYPE_CHECKING:
    from distributed import Client

    from dmvc.cli.jobs.record import JobRecord
    from dmvc.cli.jobs.supervisor import Job

#: Leaves every option of ``submit`` to the command that it names.
PASS_THROUGH = {"allow_extra_args": True, "allow_interspersed_args": False}
Out = Annotated[str, typer.Argument(metavar="OUT", help="The output that was given to submit.")]

_COMMANDS = ("cluster", "predict", "trials")
#: The job reaches the scheduler as its worker does, so these flags serve the client alone.
_PATH_FLAGS = ("scheduler_file", "tls_ca_file", "tls_cert", "tls_key")
_CLIENT_FLAGS = tuple(f"--{name.replace('_', '-')}" for name in ("scheduler", *_PATH_FLAGS))
_WORKER_WAIT_SECONDS, _CANCEL_SECONDS, _HANDOVER_SECONDS = 1800, 45, 60
_MEANINGS = {
    "queued": "no worker has taken the job yet. If the scheduler has been restarted since, cancel "
    "the job and submit it again",
    "silent": "its worker or scheduler is gone. Dask hands it to another worker if it can; "
    "otherwise submit it again with --resume",
    "stopping": "it has been asked to stop",
    "cancelled": "submit it again with --resume to go on",
}


def submit(
    context: typer.Context,
    command: Annotated[
        str,
        typer.Argument(
            metavar="COMMAND ARGUMENTS...",
            help="cluster, predict or trials, with its own arguments, among them --scheduler.",
        ),
    ],
) -> None:
    """Start a command on a running Dask cluster, and return at once."""
    from dmvc.cli.jobs.record import JobRecord
    from dmvc.cli.jobs.supervisor import Job, version_of, with_flags
    from dmvc.runtime.urls import as_place, files_under

    if command not in _COMMANDS:
        raise InputError(f"submit takes cluster, predict or trials, not {command!r}")
    root: Any = context.find_root()
    given = root.command.commands[command].make_context(command, [*context.args], root).params
    flags: Any = {field.name: given[field.name] for field in fields(Placement)}
    paths = {name: Path(flags[name]) for name in flags if flags[name] and name in _PATH_FLAGS}
    placement = Placement(**flags | paths)
    if not (placement.scheduler or placement.scheduler_file):
        raise InputError("submit needs a running cluster: give --scheduler or --scheduler-file")
    words = [command, *_without(context.args, _CLIENT_FLAGS)]
    if without_secrets(words) != words:
        raise InputError("a URL holds a secret, which is never sent to workers; set it on them")
    out = str(place.absolute() if isinstance(place := as_place(given["out"]), Path) else place)
    if command != "predict" and Path(out).is_file():
        raise InputError(f"{out} is a file; the output is a folder")
    record = JobRecord(JobRecord.folder_for(out, command == "predict"), secrets.token_hex(4))
    _refuse_second_job(JobRecord.at(record.url), out)

    first = with_flags(words, "--out", out, "--wait", str(placement.wait or _WORKER_WAIT_SECONDS))
    again, replaced = with_flags(first, "--resume"), None
    if command == "trials" and given["overwrite"]:
        # A sweep replaces the earlier one at its start, and other commands at their end.
        again = [word for word in again if word != "--overwrite"]
        replaced = (sweep := f"{out}/sweep.json"), version_of(sweep)
    elif command == "predict" and not files_under(out):
        again = with_flags(again, "--overwrite")
    with placement.connect() as client:
        _check_workers(client, record.url)
        record.create(words, client.scheduler.address)
        _hand_over(client, Job(record, first, again, str(Path.cwd()), replaced))
    say(f"submitted; follow it with dmvc status {out}")


def status(
    out: Out,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job until it ends.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a submitted job's stage, or its error. The exit status is 1 if it has failed."""
    from dmvc.cli.jobs.record import ENDED, JobRecord

    record, shown = JobRecord.of(out), None
    while (facts := record.status())["state"] not in ENDED and wait:
        if (now := (facts["state"], facts.get("stage"))) != shown:
            say(_headline(facts))
        shown = now
        time.sleep(1)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print(_headline(facts))
        for line in facts["log"] if facts["state"] in ("finished", "failed") else ():
            say(f"  {line}")
    if facts["state"] == "failed" or (wait and facts["state"] == "cancelled"):
        raise typer.Exit(1)


def cancel(out: Out) -> None:
    """Stop a submitted job. Its finished steps are kept for --resume."""
    from dmvc.cli.jobs.record import ENDED, JobRecord

    record, deadline = JobRecord.of(out), time.monotonic() + _CANCEL_SECONDS
    if record.status()["state"] not in ENDED:
        record.cancel()
    while (facts := record.status())["state"] not in ENDED and time.monotonic() < deadline:
        time.sleep(0.5)
    print(_headline(facts))


def _headline(facts: dict[str, Any]) -> str:
    state, attempt = facts["state"], facts.get("attempt", 1)
    detail = facts.get("error") or _MEANINGS.get(state)
    if state == "running":
        detail = facts["stage"] + f" ({facts['done']} of {facts['total']})" * (facts["total"] > 1)
        detail += f", driven by {facts['worker']}"
    return state + f" (attempt {attempt})" * (attempt > 1) + f": {detail}" * bool(detail)


def _without(words: list[str], flags: tuple[str, ...]) -> list[str]:
    """Return arguments without some options and their values."""
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in flags and word.partition("=")[0] not in flags
    ]


def _refuse_second_job(earlier: "JobRecord | None", out: str) -> None:
    if earlier and (state := earlier.status()["state"]) in ("queued", "running", "stopping"):
        raise InputError(f"a job with the output {out} is {state}; stop it with dmvc cancel {out}")


def _check_workers(client: "Client", url: str) -> None:
    from dmvc.runtime.clusters import check_versions
    from dmvc.runtime.executors import DaskExecutor
    from dmvc.runtime.visibility import shared_store

    check_versions(client)
    with shared_store(DaskExecutor(client), url) as problem:
        if problem:
            raise RunError(
                f"a job's output must be on storage that the workers share, but {problem}"
            )


def _hand_over(client: "Client", job: "Job") -> None:
    """Return once the scheduler keeps the job for its own sake."""
    from distributed import fire_and_forget

    from dmvc.cli.jobs.supervisor import supervise

    deadline = time.monotonic() + _HANDOVER_SECONDS
    try:
        future = client.submit(supervise, job, key=f"dmvc-Job-{job.record.id}")
        fire_and_forget(future)
        while not (future.done() or client.run_on_scheduler(_is_kept, future.key)):
            if time.monotonic() > deadline:
                raise RunError("the scheduler did not take the job")
            time.sleep(0.05)
    except BaseException:
        job.record.cancel()
        raise


def _is_kept(key: str, dask_scheduler: Any) -> bool:
    wanting = getattr(dask_scheduler.tasks.get(key), "who_wants", None) or ()
    return any(client.client_key == "fire-and-forget" for client in wanting)
