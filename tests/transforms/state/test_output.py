import pytest

from edusieve.models.errors import EdusieveError
from edusieve.transforms.state.output import Output


@pytest.mark.parametrize("place", ["{}", "memory://{}"])
def test_a_replaced_run_can_neither_write_nor_remove(tmp_path, place):
    older, newer = (Output(place.format(tmp_path), run) for run in ("ab", "abc"))
    older.claim({"inputs": []})
    older.write("shard", b"older")
    newer.claim({"inputs": ['"run": "ab"'] * 10_000})
    newer.write("shard", b"newer")

    with pytest.raises(EdusieveError, match="A newer run took over"):
        older.write("shard", b"older")
    with pytest.raises(EdusieveError, match="A newer run took over"):
        older.remove("shard")
    assert newer.read("shard") == b"newer"
