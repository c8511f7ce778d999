import pytest

from tests.deploy.support import make_tls, needs, tls_flags
from tests.faults.processes import Launcher

pytestmark = needs("openssl")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A cluster that takes its certificates from Dask's configuration."""
    with Launcher(tmp_path_factory.mktemp("secured")) as launcher:
        keys = make_tls(launcher.folder / "it's a key")
        env = {"DASK_CONFIG": str(keys / "dask.yaml")}
        scheduler = launcher.scheduler(env=env)
        launcher.worker(scheduler, env=env)
        assert scheduler.address.startswith("tls://")
        yield scheduler.address, keys


@pytest.mark.parametrize("way", ["flags", "configuration"])
def test_a_client_with_the_certificate_is_served(launch, small_run, secured, tmp_path, way):
    address, keys = secured
    flags = tls_flags(keys) if way == "flags" else []
    env = {} if flags else {"DASK_CONFIG": str(keys / "dask.yaml")}
    bare = address.removeprefix("tls://")
    launch.dmvc(*small_run.command(tmp_path, "--scheduler", bare, *flags), env=env).succeeds()
    small_run.check(tmp_path)


def test_a_client_without_it_is_refused(launch, small_run, secured, tmp_path):
    address, keys = secured
    plain, other = address.replace("tls", "tcp"), make_tls(tmp_path / "other")
    attempts = {
        "needs a certificate": [address],
        "if it needs TLS": [plain],
        "is not a tls:// address": [plain, *tls_flags(keys)],
        "one authority signed both": [address, *tls_flags(keys)[:2], *tls_flags(other)[2:]],
        "must hold the second one's key": [address, *tls_flags(keys)[:4], *tls_flags(other)[4:]],
        "no TLS file": [address, *tls_flags(tmp_path)],
    }
    for message, flags in attempts.items():
        driver = launch.dmvc(
            *small_run.command(tmp_path / "out", "--wait", 1, "--scheduler", *flags)
        )
        assert message in driver.error()
