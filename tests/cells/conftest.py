import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Older versions of anndata cannot write the strings of pandas 3.
    with pd.option_context("future.infer_string", False):
        yield
