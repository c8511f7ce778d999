import pytest

from dmvc.graph import indexing
from dmvc.partition import coarsening


@pytest.fixture
def small_shards(monkeypatch):
    """Let a few thousand samples take the path of millions: several shards, and a coarse graph."""
    monkeypatch.setattr(indexing, "_SHARD_ROWS", (700, 700))
    monkeypatch.setattr(coarsening, "MOST_WHOLE_ROWS", 1000)
