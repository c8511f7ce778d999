"""The commands in the recipes run as written, with loopback and a folder for hosts and volumes."""

import importlib.util
import os
import re
import subprocess
import tomllib
from functools import partial

import dask
import pytest
import yaml
from dask.utils import parse_bytes

import dmvc
from tests.deploy.support import DEPLOY, free_port, make_tls, needs, run_program
from tests.trials.toys import blobs


def read(name):
    return list(yaml.safe_load_all((DEPLOY / name).read_text()))


def translator(places):
    """Return a function that puts local places in a recipe's words, in one sweep."""
    places |= {"8786": free_port(), "8787": free_port()}
    pattern = re.compile("|".join(map(re.escape, places)))
    return lambda words: [pattern.sub(lambda found: places[found[0]], word) for word in words]


def assert_as_local(work):
    local = dmvc.TCGL(10, random_state=0, executor="local").fit(dmvc.load(work / "data.zarr"))
    assert dmvc.load_model(work / "out").labels_.tolist() == local.labels_.tolist()


@pytest.fixture
def work(tmp_path):
    dmvc.convert(blobs(n=200, k=10, noise=2), tmp_path / "data.zarr")
    return tmp_path


def test_the_commands_of_the_compose_file(launch, work):
    services = read("compose/compose.yaml")[0]["services"]
    assert not any("ports" in service for service in services.values())
    local = translator({"scheduler:": "127.0.0.1:", "${DMVC_WORKER_MEMORY:-4GB}": "4GB"})
    scheduler = local(services["scheduler"]["command"])
    scheduler[scheduler.index("--host") + 1] = "127.0.0.1"
    # Without a host a worker listens on every interface, which only a container may.
    worker = [*local(services["worker"]["command"]), "--host", "127.0.0.1"]
    for command in (scheduler, worker):
        launch.start(run_program, command)
    shell, flag, script, name = local(services["dmvc"]["entrypoint"])
    example = re.search(r"run --rm dmvc (.*)", (DEPLOY / "compose/compose.yaml").read_text())[1]
    arguments = example.replace("/store", f"{work}/store").split()
    # The entry point's own shell makes the command, and prints it in place of running it.
    script = script.replace("$$", "$").replace("exec", r"printf '%s\n'")
    command = subprocess.check_output([shell, flag, script, name, *arguments], text=True)
    launch.start(run_program, command.splitlines(), setup=[partial(os.chdir, work)]).succeeds()
    assert_as_local(work)


@needs("openssl")
def test_the_commands_of_the_kubernetes_manifests(launch, work):
    hosts = dict.fromkeys(["$(POD_IP)", "dmvc-scheduler"], "127.0.0.1")
    local = translator(hosts | {"/work": str(work), "/tls": str(make_tls(work / "tls"))})
    (settings,) = read("kubernetes/kustomization.yaml")[0]["configMapGenerator"]
    env = dict(line.split("=") for line in local(settings["literals"]))
    for manifest in read("kubernetes/cluster.yaml") + read("kubernetes/job.yaml"):
        spec = manifest["spec"]
        assert manifest["kind"] != "Service" or spec["type"] == "ClusterIP"
        for _ in range(spec.get("replicas", 1) * ("template" in spec)):
            (container,) = spec["template"]["spec"]["containers"]
            job = launch.start(run_program, local(container["command"]), env=env)
    job.succeeds()
    assert_as_local(work)


@needs("openssl")
def test_the_job_that_dask_jobqueue_would_submit(tmp_path):
    pytest.importorskip("dask_jobqueue")
    spec = importlib.util.spec_from_file_location("recipe", DEPLOY / "slurm/jobqueue.py")
    spec.loader.exec_module(recipe := importlib.util.module_from_spec(spec))
    asked = recipe.parse(["--host", "127.0.0.1", "--queue", "short", "--", "cluster", "-k", "3"])
    assert asked.command == ["cluster", "-k", "3"]
    with pytest.raises(SystemExit, match="make-tls"):
        recipe.make_cluster(asked)
    settings = dask.config.collect([str(make_tls(tmp_path / "tls"))], env={})
    with (
        dask.config.set(dask.config.merge(dask.config.config, settings)),
        recipe.make_cluster(asked) as cluster,
    ):
        script = cluster.job_script()
    assert "#SBATCH -p short" in script
    assert re.search(r"dask_worker tls://127\.0\.0\.1:\d+ .*--tls-key \S+/key\.pem", script)


def test_the_image_is_of_this_version_and_reads_every_input():
    (image,) = read("kubernetes/kustomization.yaml")[0]["images"]
    assert image["newTag"] == dmvc.__version__
    extras = set(re.search(r"/src\[(.*)\]", (DEPLOY / "Dockerfile").read_text())[1].split(","))
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    assert {"s3", "parquet", "mudata", "r"} <= extras <= project["optional-dependencies"].keys()


def test_a_workers_pod_has_room_for_a_submitted_driver():
    specs = {each["metadata"]["name"]: each["spec"] for each in read("kubernetes/cluster.yaml")}
    (container,) = specs["dmvc-worker"]["template"]["spec"]["containers"]
    limit = container["command"][container["command"].index("--memory-limit") + 1]
    assert parse_bytes(container["resources"]["limits"]["memory"]) >= parse_bytes(limit) + 2**31


def test_a_host_will_not_start_without_certificates():
    env = {"PATH": os.defpath}
    command = [DEPLOY / "hosts/node.sh", "scheduler", "127.0.0.1"]
    ran = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (ran.returncode, "make-tls.sh" in ran.stderr) == (1, True)


@needs("docker-compose", "kubectl", "kube-apiserver", "etcd")
def test_the_files_are_valid_for_their_own_tools():
    subprocess.run([DEPLOY / "checks/manifests.sh"], check=True)


@needs("shellcheck")
def test_the_shell_scripts_are_clean():
    scripts = [*DEPLOY.rglob("*.sh"), *DEPLOY.rglob("*.sbatch")]
    subprocess.run(["shellcheck", *scripts], check=True)
