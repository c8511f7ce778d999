"""What the tests of the deployment recipes share."""

import os
import shutil
import socket
import subprocess
import sys
from importlib import import_module

import pytest

from tests.faults.processes import ROOT

DEPLOY = ROOT / "deploy"


def needs(*programs):
    absent = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return str(taken.getsockname()[1])


def make_tls(folder):
    subprocess.run([DEPLOY / "make-tls.sh", folder], check=True, capture_output=True)
    return folder


def tls_flags(folder):
    certificate, key = folder / "cert.pem", folder / "key.pem"
    return ["--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]


def run_program(words):
    """Run ``dask ...`` or ``dmvc ...`` in this process, as its script would."""
    import dask

    # Forked workers need not load dmvc again.
    dask.config.set({"distributed.worker.multiprocessing-method": "fork"})
    sys.argv = list(map(os.fspath, words))
    import_module({"dask": "dask.__main__", "dmvc": "dmvc.cli.app"}[words[0]]).main()
