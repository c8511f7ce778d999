import mmap

import numpy as np
import pytest
from scipy import sparse

from dmvc.runtime.memmap import join_dense, join_sparse, release_pages


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


@pytest.mark.parametrize("room", [-1, 0, 2000, 10**6])
def test_joined_blocks_are_the_whole_and_on_disk_past_the_room(room):
    dense = np.asfortranarray(np.random.default_rng(0).random((50, 20), np.float32))
    dense[dense < 0.5] = dense[10:20] = 0
    spans = [slice(start, start + 10) for start in range(0, 50, 10)]
    whole = join_dense((dense[span] for span in spans), room)
    thin = join_sparse((sparse.csr_array(dense[span]) for span in spans), room)
    assert {is_mapped(array) for array in (whole, thin.data, thin.indices)} == {room < 10**6}
    release_pages(whole)
    release_pages(thin)
    np.testing.assert_array_equal(whole, dense, strict=True)
    np.testing.assert_array_equal(thin.toarray(), dense, strict=True)


def test_blocks_with_no_entries():
    assert join_sparse([sparse.csr_array((3, 4))] * 2, 0).shape == (6, 4)
