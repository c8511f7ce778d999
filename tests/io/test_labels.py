import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmvc import InputError
from dmvc.io.outputs.labels import pieces_of, read_labels, read_pieces, write_csv, write_table


def write_labels(path, ids, clusters, confidence):
    columns = {"id": ids, "cluster": clusters, "confidence": confidence}
    return write_csv(Path(path), pieces_of(columns))


def first_cells(path):
    with Path(path).open(newline="") as file:
        return [row[0] for row in csv.reader(file)]


def test_formulas_become_text_and_other_ids_stay_as_typed():
    plain, formulas = ["007", "NA", "-5", "+1.5", "a=b", "'a"], ["=1+1", "@x", "-1+1", "+a", "\t=1"]
    n = len(plain + formulas)
    ids = np.array(plain + formulas)
    (note,) = write_labels("labels.csv", ids, np.arange(n) - 1, np.full(n, 0.25))
    assert "apostrophe before 5 id(s), such as '=1+1'" in note and "Parquet" in note
    assert first_cells("labels.csv") == ["id", *plain, *(f"'{text}" for text in formulas)]
    assert next(read_pieces(Path("labels.csv")))["id"].tolist() == plain + formulas
    assert Path("labels.csv").read_bytes().startswith(b"id,cluster,confidence\n007,-1,0.25\n")


@pytest.mark.slow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("='+-@1.e ,\"\r\n\taNé", max_size=4), min_size=1, max_size=6))
def test_any_ids_come_back(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "labels.csv"
    write_labels(path, np.array(ids, object), np.arange(len(ids)), np.ones(len(ids)))
    assert read_labels(path)["id"].tolist() == ids
    assert next(read_pieces(path))["id"].tolist() == ids


def test_many_rows_keep_their_order():
    ids = np.arange(70_000)
    write_labels("labels.csv", ids, ids % 7, ids / 70_000)
    table = read_labels("labels.csv")
    assert (table["id"].astype(int) == ids).all() and (table["cluster"] == ids % 7).all()
    np.testing.assert_allclose(table["confidence"], ids / 70_000, atol=1e-6)


def test_a_failure_leaves_the_earlier_file():
    Path("labels.csv").write_text("earlier")
    with pytest.raises(ValueError, match="shorter"):
        write_labels("labels.csv", ["a", "b"], [0, 1], [0.5])
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]
    with pytest.raises(InputError, match="not a table of id,cluster,confidence"):
        read_labels("labels.csv")


def test_any_table_keeps_its_text_as_text():
    table = pd.DataFrame(
        {"=name": ["@x", None], "n": [-1, 2]}, index=pd.Index(["=a", "b"], name="id")
    )
    write_table("t.csv", table, index=True)
    assert Path("t.csv").read_text() == "id,'=name,n\n'=a,'@x,-1\nb,,2\n"
