"""Write counts as Cell Ranger does."""

import gzip
from pathlib import Path

import h5py
import numpy as np
from scipy import sparse
from scipy.io import mmwrite

TYPES = {
    "rna": "Gene Expression",
    "adt": "Antibody Capture",
    "atac": "Peaks",
    "hashtags": "Multiplexing Capture",
}


def barcodes(n):
    return [f"AAAC{i:04d}-1" for i in range(n)]


def features(name, view):
    return [f"{name.upper()}{j}" for j in range(view.shape[1])]


def _joined(views, names):
    names = [f for name, view in views.items() for f in names.get(name, features(name, view))]
    types = [TYPES[name] for name, view in views.items() for _ in range(view.shape[1])]
    return sparse.hstack(list(map(sparse.csr_array, views.values())), "csr"), names, types


def write_h5(path, views, **names):
    X, names, types = _joined(views, names)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group.update(data=X.data, indices=X.indices, indptr=X.indptr, shape=X.shape[::-1])
        group["barcodes"] = np.array(barcodes(X.shape[0]), "S")
        group["features/id"] = np.array([f"ID{j}" for j in range(len(names))], "S")
        group["features/name"] = np.array(names, "S")
        group["features/feature_type"] = np.array(types, "S")


def write_folder(path, views, prefix="", ending=".gz"):
    X, names, types = _joined(views, {})
    (folder := Path(path)).mkdir(parents=True, exist_ok=True)
    opener = gzip.open if ending else open
    with opener(folder / f"{prefix}matrix.mtx{ending}", "wb") as file:
        mmwrite(file, X.T)
    lines = [f"ID{name}\t{name}\t{kind}" for name, kind in zip(names, types, strict=True)]
    for name, rows in (("features", lines), ("barcodes", barcodes(X.shape[0]))):
        with opener(folder / f"{prefix}{name}.tsv{ending}", "wt") as file:
            file.write("\n".join(rows) + "\n")
