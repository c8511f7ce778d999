"""No password is printed or stored, and no credential travels with a view."""

import pickle
from pathlib import Path

import fsspec
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import dmvc
from dmvc.report import run_sections
from tests.trials.toys import blobs

SECRET = "hunter2"


class Vault(MemoryFileSystem):
    """A file system in memory whose URLs hold a login, as FTP's do."""

    protocol = "vault"

    @classmethod
    def _strip_protocol(cls, path):
        path = str(path).removeprefix("vault://").rpartition("@")[2]
        return MemoryFileSystem._strip_protocol(path)


@pytest.fixture
def url(tmp_path):
    fsspec.register_implementation("vault", Vault, clobber=True)
    group = zarr.open_group(f"memory://{tmp_path.name}/d.zarr", mode="w")
    for name, view in zip(("X0", "X1"), blobs(n=30).views, strict=False):
        group.create_array(name, data=view)
    group.create_array("remark", data=view[0])
    return f"vault://me:{SECRET}@{tmp_path.name}/d.zarr"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ftp://me:p@ss@host/d.zarr is gone", "ftp://***@host/d.zarr is gone"),
        ("s3://KEY:ab/cd+e@bucket/d.zarr", "s3://***@bucket/d.zarr"),
        ("rna=https://token@host/d.zarr", "rna=https://***@host/d.zarr"),
        ("'https://host/d.zarr?sig=a%2F&t=1': no", "'https://host/d.zarr?***': no"),
        ("http://host:8000/runs/a@b", None),
        ("ask me@home: why?", None),
    ],
)
def test_what_is_starred(text, shown):
    from dmvc.redaction import without_secrets

    assert without_secrets(text) == (shown or text)


@pytest.mark.slow
def test_a_password_is_in_no_file_and_no_message(url, command, monkeypatch):
    monkeypatch.setattr(run_sections, "SECTIONS", run_sections.SECTIONS[-1:])
    printed = command("cluster", url, "-k", 3, "-o", "out", "--report", "--resamples", 0)
    assert "d.zarr: did not use" in printed.err and SECRET not in printed.err + printed.out
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    record = Path("out/run.json")
    record.write_text(record.read_text().replace("***", f"me:{SECRET}"))
    page = dmvc.write_report("out").read_text()
    assert "d.zarr" in page and SECRET not in page


def test_nor_in_a_sweep(url, command):
    zarr.open_group(url.replace(f"vault://me:{SECRET}@", "memory://"))["y"] = blobs(n=30).labels
    options = ["--methods", "concat-kmeans", "--rates", 0, "--repeats", 1]
    printed = command("trials", url, *options, "-o", "out")
    assert SECRET not in printed.err + printed.out
    assert [path for path in Path("out").iterdir() if SECRET.encode() in path.read_bytes()] == []


def test_a_view_travels_without_the_settings_of_fsspec(url, monkeypatch, dense):
    monkeypatch.setitem(fsspec.config.conf, "vault", {"secret": SECRET})
    view = dmvc.load(url.replace(f"me:{SECRET}@", "")).views[0]
    assert SECRET.encode() not in pickle.dumps(view)
    assert (dense(pickle.loads(pickle.dumps(view))) == dense(view)).all()


def test_a_view_that_holds_credentials_is_not_offered_to_workers(url):
    from dmvc.runtime.visibility import view_is_shared

    class Workers:
        sent = b""

        def require(self, check):
            self.sent += pickle.dumps(check)

    plain, workers = url.replace(f"me:{SECRET}@", ""), Workers()
    own = zarr.open(f"{plain}/X0", mode="r", storage_options={"secret": SECRET})
    views = [dmvc.load(url).views[0], own, dmvc.load(plain).views[0]]
    assert [view_is_shared(workers, view) for view in views] == [False, False, True]
    assert SECRET.encode() not in workers.sent
