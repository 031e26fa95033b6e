"""Run phases one after another as a Beam graph. It is the only executor, on every runner."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from edusieve.transforms.engine import pool
from edusieve.transforms.engine.phase import Failure, Phase
from edusieve.transforms.state.ledger import Ledger


def build(pipeline: beam.Pipeline, phases: Sequence[Phase]) -> None:
    """Between two rounds of work, one worker commits the first and plans the second."""
    results = pipeline | beam.Impulse() | "Start" >> beam.Map(lambda _: (0, []))
    finished: list[Phase] = []
    for number, phase in enumerate(phases, 1):
        if type(phase).work is not Phase.work:
            results = results | f"{number} {phase.name}" >> _Round(finished, phase)
            finished = []
        finished.append(phase)
    _ = results | "Finish" >> beam.FlatMap(_commit_and_plan, finished, None)


class _Round(beam.PTransform):
    """Takes and yields one element, which holds all the results of a phase."""

    def __init__(self, finished: list[Phase], phase: Phase) -> None:
        self._finished, self._phase = finished, phase

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        phase = self._phase
        if _pool(phase).seats:  # Beam's local runner has only threads, so a pool has the work.
            done = results | "Work" >> beam.FlatMap(_plan_and_spread, self._finished, phase)
        else:
            items = results | "Plan" >> beam.FlatMap(_commit_and_plan, self._finished, phase)
            done = items | beam.Reshuffle() | "Work" >> beam.Map(_attempt, phase)
        if phase.merges:
            by_file = done | "Key" >> beam.Map(_by_file).with_output_types(tuple[str, object])
            done = by_file | "ByFile" >> beam.GroupByKey() | "Merge" >> beam.FlatMap(_merge, phase)
        together = beam.Map(lambda result: (0, result)).with_output_types(tuple[int, object])
        return done | "Together" >> together | "Gather" >> beam.GroupByKey()


def _commit_and_plan(
    gathered: tuple[int, Iterable[Any]], finished: list[Phase], following: Phase | None
) -> list[Any]:
    """The items of the following phase, and a None, by which the next commit runs without any."""
    output = (following or finished[0]).output
    output.check_claim()
    ledger = Ledger(output)
    results = [result for result in gathered[1] if result is not None]
    for phase in finished:
        phase.conclude(ledger, results)
        results = []
    if not following:
        return []
    items = following.plan(ledger)
    if finished:  # After the plan, so that the receipts which it read are kept.
        ledger.save()
    if items:
        following.announce(items)
    return [None, *items]


def _attempt(item: Any, phase: Phase) -> Any:
    return None if item is None else phase.attempt(item)


def _pool(phase: Phase) -> pool.Pool:
    return pool.for_models() if phase.needs_models else pool.for_cores()


def _plan_and_spread(gathered: Any, finished: list[Phase], phase: Phase) -> list[Any]:
    _, *items = _commit_and_plan(gathered, finished, phase)
    if len(items) < 2 and not phase.needs_models:  # That is not worth starting a process.
        return [None, *map(phase.attempt, items)]
    results = _pool(phase).map(phase.attempt, items)
    if _pool(phase) is not pool.for_cores():
        _pool(phase).close()  # This frees the GPUs.
    return [None, *results]


def _by_file(result: Any) -> tuple[str, Any]:
    return "" if result is None or isinstance(result, Failure) else result.id, result


def _merge(keyed: tuple[str, Iterable[Any]], phase: Phase) -> Iterator[Any]:
    yield from [phase.merge(keyed[1])] if keyed[0] else keyed[1]
