"""However a table is laid out, the reader gives that table or says something."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import dmvc

IDS = [
    lambda n: f"S{n:02}",
    lambda n: f"F{n:03}",
    lambda n: f"sample_{n}",
    lambda n: f"TCGA-ZZ-{9000 + 7 * n}-01",
    lambda n: f"MB-{(n * 379) % 1000:04}",
]
FEATURES = [
    lambda n: f"f{n}",
    lambda n: f"gene{n}",
    lambda n: f"P{(n * 7919 + 533) % 10**5:05}",
    lambda n: f"ENSG{n:011}",
    lambda n: f"Z{'ABCDEFGHIJKL'[n]}Q{n % 3}",
    lambda n: f"{'abcdefghijkl'[n]} level",
]
PREAMBLES = [
    [],
    [["A study of ours"], []],
    [["# made by a program, version 2; today"]],
    [["!Series_title", "x"], ["!Sample_taxid", ..., "9606"]],
    [["#Name", ..., "Title"], ["#STRING", ..., "NUMBER"], ["#1", ..., "1"]],
    [["Exported", "2024-01-31"], []],
]
REMARKS = [[], [], [["# checked"]], [["#unit", ..., "mg"]], [["!end"]]]


def lay_out(random):
    """Return a table's ids, features and values, and the text of one way to save it."""

    def pick(options):
        return options[random.integers(len(options))]

    ids = list(map(pick(IDS), range(random.integers(10, 25))))
    features = list(map(pick(FEATURES), range(random.integers(3, 12))))
    values = random.gamma(2, 20, (len(ids), len(features))).round(pick([0, 2]))
    separator, is_turned = pick([",", ";", "\t", "|"]), random.random() < 0.5
    corners = ["", None, "gene", *["sample"] * (separator == "\t")]
    corner = pick(corners if is_turned else ["", None, "id", "sample", "Patient ID"])
    header, names, cells = (ids, features, values.T) if is_turned else (features, ids, values)
    mark = pick([".", ","]) if separator == ";" else "."
    rows = [
        [name, *(f"{x:g}".replace(".", mark) for x in row)]
        for name, row in zip(names, cells, strict=True)
    ]
    top = [corner, *header][corner is None :]
    lines = [*pick(PREAMBLES), top, *pick(REMARKS), *rows, *pick(REMARKS)]
    lines = [[row[0], *row[2:] * len(header)] if ... in row else row for row in lines]
    text = pick(["\n", "\r\n"]).join(separator.join(row) for row in [*lines, []])
    return ids, features, values, text.encode(pick(["utf-8", "utf-8-sig", "utf-16"]))


def outcome(seed):
    random = np.random.default_rng(seed)
    ids, features, values, content = lay_out(random)
    Path("t.txt").write_bytes(content)
    Path("other.csv").write_text("id,age\n" + "".join(f"{key},1.5\n" for key in ids[2:]))
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            data = dmvc.load(["t.txt", "other.csv"][: random.integers(1, 3)])
        except dmvc.InputError:
            return "message"
    is_right = (data.ids.tolist(), data.feature_names[0]) == (ids, features)
    if is_right and np.array_equal(data.views[0], values):
        return "right"
    return "message" if any(each.category is dmvc.DataWarning for each in said) else "misread"


@pytest.mark.slow
def test_the_right_table_or_a_message():
    outcomes = [outcome(seed) for seed in range(300)]
    assert [seed for seed, found in enumerate(outcomes) if found == "misread"] == []
    # Messages alone would pass the line above.
    assert outcomes.count("right") > 0.85 * len(outcomes)
