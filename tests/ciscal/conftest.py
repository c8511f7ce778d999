import pytest

from dmvc.methods.ciscal import settings, square
from dmvc.runtime import resources


@pytest.fixture
def use_blocks(monkeypatch):
    """Return a function that makes later fits in this process use blocks of so many rows."""

    def use(rows):
        monkeypatch.setattr(settings, "ONE_BLOCK_ROWS", 0)
        monkeypatch.setattr(square, "TILE_ROWS", 8)
        monkeypatch.setattr(
            resources, "adopt", lambda engine, _: setattr(engine, "block_rows", rows)
        )

    return use
