"""The chunk size of a new output. It never follows the number of workers, since scores must not."""

from edusieve.pipelines.running.options import Part
from edusieve.transforms.engine.tasks import PAGE_BYTES
from edusieve.transforms.inputs.formats import InputFile

# On a CPU the first is a minute or so of work, and on a GPU the last.
_SIZES = (500, 1000, 2000, 5000, 10_000, 20_000, 50_000, 100_000)
_FEWEST_CHUNKS = 32  # for a machine, so that a small input still spreads over its GPUs
_MOST_IN_A_PART = 10_000


def usual_chunk_size(files: list[InputFile], part: Part | None, gpu: bool, local: bool) -> int:
    pages = sum(file.size for file in files) // PAGE_BYTES
    if part:  # All parts must agree, whatever machines they land on.
        return _fitting(pages // part.parts, _SIZES[0], _MOST_IN_A_PART)
    if not gpu:
        return _SIZES[0]
    return _fitting(pages, 1000, _SIZES[-1]) if local else _SIZES[-1]


def _fitting(pages: int, least: int, most: int) -> int:
    return max([least, *(size for size in _SIZES if size <= min(most, pages / _FEWEST_CHUNKS))])
