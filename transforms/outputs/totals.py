"""The statistics of a whole output. They are kept, so that a run merges only its new receipts."""

from edusieve.transforms.engine.statistics import Statistics
from edusieve.transforms.state.ledger import Ledger

_SAVED = "_state/statistics.json"
_MOST_SITES = 50_000


def totals(ledger: Ledger, *, save: bool = True) -> Statistics:
    versions = {ledger.receipt_versions[entry_id]: entry_id for entry_id in ledger.receipts}
    saved = ledger.output.read_json(_SAVED)
    counted = set(saved["receipts"]) if saved else set()
    if not counted <= versions.keys():  # A file's share cannot be taken out again.
        counted = set()
    whole = Statistics.from_json(saved["statistics"]) if counted else Statistics()
    new = [entry_id for version, entry_id in versions.items() if version not in counted]
    for _, record in ledger.records(new):
        whole.merge(Statistics.from_json(record["statistics"]))
        if len(whole.counts["sites"]) > 2 * _MOST_SITES:
            whole.keep_sites(_MOST_SITES)
    if save and (new or (saved and not counted)):
        statistics = whole.to_json(sites=2 * _MOST_SITES)
        ledger.output.write_json(_SAVED, {"receipts": list(versions), "statistics": statistics})
    return whole
