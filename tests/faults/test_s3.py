"""A store on S3, which a moto server on loopback stands in for."""

import logging
import time
from pathlib import Path

import boto3
import pytest

from tests.faults.processes import Launcher
from tests.trials.toys import blobs, save


def serve_s3():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    Path("port").write_text(str(server.get_host_and_port()[1]))
    time.sleep(3600)


class Bucket:
    def __init__(self, launcher):
        self.server = launcher.start(serve_s3)
        endpoint = f"http://127.0.0.1:{self.server.note('port')}"
        self.env = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
        }
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        self.client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)
        self.client.create_bucket(Bucket="bucket")

    def keys(self, prefix):
        found = self.client.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        return [entry["Key"] for entry in found]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("s3")) as launcher:
        yield Bucket(launcher)


def test_a_resumed_run_takes_the_store_over_and_the_first_stops(launch, small_run, s3, tmp_path):
    s3.client.put_object(Bucket="bucket", Key="a/notes.txt", Body=b"mine")
    scheduler = launch.scheduler()
    launch.worker(scheduler, env=s3.env)
    store = ["--store", "s3://bucket/a", "--memory", "1GB"]
    first = launch.dmvc(
        *small_run.command(tmp_path / "a", *store), pause_at="iteration 2", env=s3.env
    )
    first.paused()
    command = small_run.command(tmp_path / "b", *store, "--scheduler", scheduler.address)
    assert "holds an unfinished run" in launch.dmvc(*command, env=s3.env).error()
    second = launch.dmvc(*command, "--resume", pause_at="labelling", env=s3.env).paused()
    assert "another run has taken over" in first.go_on().error()
    assert "iteration 1" not in second.go_on().succeeds().stderr
    small_run.check(tmp_path / "b")
    assert s3.keys("a") == ["a/notes.txt"]


def test_a_mistyped_bucket_is_refused_and_not_made(launch, small_run, s3, tmp_path):
    data = save(blobs(), tmp_path / "toy.npz")
    for command in (small_run.command(tmp_path / "a"), ["trials", data, "-o", tmp_path / "a"]):
        error = launch.dmvc(*command, "--store", "s3://bukcet/a", env=s3.env).error()
        assert "cannot use the store s3://bukcet/a: The specified bucket does not exist" in error
    assert [each["Name"] for each in s3.client.list_buckets()["Buckets"]] == ["bucket"]
    assert not (tmp_path / "a").exists()


def test_a_worker_without_credentials_is_named_before_any_work(launch, small_run, s3, tmp_path):
    scheduler = launch.scheduler()
    keyless = {name: value for name, value in s3.env.items() if "KEY" not in name}
    worker = launch.worker(scheduler, env=keyless | {"HOME": str(tmp_path)})
    where = ["--scheduler", scheduler.address, "--store", "s3://bucket/b"]
    data = save(blobs(), tmp_path / "toy.npz")
    for command in (small_run.command(tmp_path / "a"), ["trials", data, "-o", tmp_path / "a"]):
        error = launch.dmvc(*command, *where, env=s3.env).error()
        assert worker.address in error
        assert "Unable to locate credentials" in error
    assert s3.keys("b") == []


def test_a_store_that_goes_down_is_one_message(launch, small_run, tmp_path):
    s3 = Bucket(launch)
    command = small_run.command(tmp_path, "--store", "s3://bucket/a")
    driver = launch.dmvc(*command, pause_at="checking values", env=s3.env).paused()
    s3.server.kill()
    assert "the run in s3://bucket/a failed: EndpointConnectionError" in driver.go_on().error()
