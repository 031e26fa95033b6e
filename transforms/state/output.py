"""An output folder: which settings it holds, and which run may write to it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.transforms.inputs.storage import CLAIM, Folder
from edusieve.transforms.state import upgrade

FORMAT = 3
MANIFEST = "manifest.json"
THIS_RUN = "_state/current"

Record = dict[str, Any]  # what `_state/run.json` holds


@dataclass(frozen=True)
class Output(Folder):
    run: str = ""  # the run that is using it

    def record(self) -> Record | None:
        """The settings and the latest run, or None if no run has been here."""
        record: Record | None = self.read_json(CLAIM)
        if record and record["format_version"] > FORMAT:
            raise EdusieveError(
                f"{self.url} has format {record['format_version']}, and this edusieve reads up to "
                f"{FORMAT}. Upgrade edusieve to use it."
            )
        return record and upgrade.run_record(record)

    def claim(self, record: Record) -> None:
        """Become the one run that may write. Stores have no locks, so the newest run wins."""
        record = {"format_version": FORMAT, "run": self.run, **record}
        Folder(self.url).write_json(CLAIM, record, indent=2)
        self.clear(THIS_RUN)

    def commit(self, finished: Path, name: str) -> None:
        self.check_claim()
        super().commit(finished, name)

    def remove(self, name: str) -> None:
        self.check_claim()
        super().remove(name)

    def clear(self, folder: str) -> None:
        """Remove all the files in a folder of scratch work, after one check."""
        names = self.sizes(folder)
        self.check_claim()
        for name in names:
            super().remove(name)

    def check_claim(self) -> None:
        """No file is written or removed without this, so an older run stops once it is replaced."""
        start = self.read(CLAIM, most=100)  # The rest may name thousands of inputs.
        if start is None:
            raise EdusieveError(
                f"This worker cannot see {self.url}. "
                "Use a URL for --output, or a folder that every worker mounts."
            )
        if f'"run": "{self.run}"'.encode() not in start:
            raise EdusieveError(
                f"A newer run took over {self.url}, so this one stopped. Its work is kept: "
                "once that run ends, run this command again if it has other inputs."
            )


def lasting_id(record: Record) -> str:
    """By this, the outputs that read one know it wherever it is moved."""
    return str(record.get("output_id", record["run"]))
