"""What the fork server loads once, so that each real process of a test starts in milliseconds."""

import distributed.http.scheduler.prometheus  # noqa: F401
import s3fs  # noqa: F401

import dmvc.cli.app
import dmvc.estimators.saving
import dmvc.io.load
import dmvc.io.run_folder
import dmvc.trials.dispatch
import dmvc.trials.runner
from tests.trials.toys import blobs

dmvc.TCGL(3, n_anchors=20, max_iter=2, executor="local", n_threads=1).fit(blobs())
