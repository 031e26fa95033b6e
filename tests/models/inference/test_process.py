import os
from pathlib import Path

import pytest

from edusieve.models.inference import hardware


@pytest.mark.skipif(not hardware._libc, reason="not glibc")
def test_blocks_freed_between_live_ones_go_back_to_the_system(monkeypatch):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    blocks = [b"x" * (100_000 + i) for i in range(1000)]
    blocks = blocks[::10]
    before = resident()
    monkeypatch.setattr(hardware, "_TRIM_SECONDS", 0)
    hardware.trim_now_and_then()
    assert before - resident() > 50_000_000
