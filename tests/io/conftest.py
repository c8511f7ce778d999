import h5py
import numpy as np
import pytest
from scipy import sparse

import dmvc


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load_text(tmp_path):
    """Write each text as a.csv, b.csv ... and load them."""

    def load(*texts, **options):
        paths = [f"{letter}.csv" for letter in "abcdef"[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            (tmp_path / path).write_bytes(text if isinstance(text, bytes) else text.encode())
        return dmvc.load(paths, **options)

    return load


@pytest.fixture(scope="session")
def dense():
    """Return any view as a dense float array."""

    def convert(view):
        rows = view[:]
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, float)

    return convert


@pytest.fixture(scope="session")
def save_v73():
    """Write variables as MATLAB 7.3 does: HDF5 after a 512-byte header, matrices transposed."""

    def put(parent, name, value):
        if isinstance(value, list):
            store = parent.file.require_group("#refs#")
            cells = [put(store, f"r{len(store)}", cell).ref for cell in value]
            node = parent.create_dataset(name, data=np.array([cells], h5py.ref_dtype))
            kind = "cell"
        elif isinstance(value, str):
            node = parent.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2"))
            kind = "char"
        elif sparse.issparse(value):
            node, columns, kind = parent.create_group(name), sparse.csc_array(value), "double"
            node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
            node["jc"] = columns.indptr.astype("u8")
            if columns.nnz:
                node["ir"], node["data"] = columns.indices.astype("u8"), columns.data
        else:
            node = parent.create_dataset(name, data=np.atleast_2d(value).T, compression="gzip")
            kind = "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    def save(path, variables):
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, value in variables.items():
                put(file, name, value)
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")

    return save
