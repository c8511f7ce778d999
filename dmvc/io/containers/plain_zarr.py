"""zarr arrays and groups that another program wrote."""

import zarr

from dmvc.data.stored import absent_chunks
from dmvc.errors import InputError
from dmvc.io.containers.variables import Variable
from dmvc.io.files import reading, split_name
from dmvc.io.options import ReadOptions


def read_variables(
    path: str, node: zarr.Array | zarr.Group, options: ReadOptions
) -> list[Variable]:
    """Return the arrays in a store. Its matrices of numbers stay there."""
    with reading(path, "a zarr store"):
        if isinstance(node, zarr.Array):
            arrays = {split_name(path)[0]: node}
        else:
            arrays = {n: a for n, a in sorted(node.members(None)) if isinstance(a, zarr.Array)}
        variables = []
        for name, array in arrays.items():
            is_checked = array.size and not options.allow_absent_chunks
            absent, total = absent_chunks(array) if is_checked else (0, 0)
            if absent:
                raise InputError(
                    f"{path} is missing {absent} of the {total} "
                    f"{'shards' if array.shards else 'chunks'} of {name!r}. zarr also leaves out "
                    f"one that is all {array.fill_value}; if that is the cause, say "
                    "--allow-absent-chunks"
                )
            group, _, own = name.rpartition("/")
            lazy = array.ndim >= 2 and array.dtype.kind in "biuf"
            variables.append(Variable(own, array if lazy else array[...], group))
    return variables
