import numpy as np
import pandas as pd
import pytest

import dmvc


@pytest.fixture(scope="session")
def study():
    """Three groups. Gene k is high in group k, protein k is low in it, and one view is noise."""
    random = np.random.default_rng(0)
    group = random.permutation(np.repeat([0, 1, 2], [50, 40, 30]))
    marks = np.eye(3)[group]
    views = {
        "rna": random.normal(size=(120, 6)) + np.hstack([7 * marks, 3 * marks]),
        "protein": random.normal(size=(120, 6)) - np.hstack([7 * marks, 3 * marks]),
        "noise": random.normal(size=(120, 6)),
    }
    mask = np.ones((120, 3), bool)
    mask[:20, 0] = mask[20:35, 1] = False
    names = [[f"{view}{j}" for j in range(6)] for view in views]
    ids = [f"s{row}" for row in range(120)]
    return dmvc.Dataset(views, mask=mask, ids=ids, labels=group, feature_names=names)


@pytest.fixture(scope="session")
def model(study):
    fitted = dmvc.TCGL(3, executor="local").fit(study)
    assert (fitted.labels_ == study.labels).all()
    return fitted


@pytest.fixture
def tables(study, tmp_path, monkeypatch):
    """Write the study's views as tables in the current folder, and return their names."""
    monkeypatch.chdir(tmp_path)
    for v, name in enumerate(study.view_names):
        frame = pd.DataFrame(study.views[v], study.ids, study.feature_names[v])
        frame[study.mask[:, v]].to_csv(f"{name}.csv", index_label="id")
    return ["noise.csv", "rna.csv", "protein.csv"]
