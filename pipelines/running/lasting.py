"""Options whose values last: every later run on an output, and every cut of it, has them too."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from edusieve.models.errors import EdusieveError

if TYPE_CHECKING:
    from edusieve.transforms.stages.block_sites import BlockSites

T = TypeVar("T")
NONE = "none"  # Among the values, it stops the inheriting.


def add_block_sites(group: Any) -> None:
    group.add_argument(
        "--block-sites",
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="drop the sites and pages in these lists, also from a finished output; later runs, "
        "cuts and exports keep the lists",
    )


def with_inherited(
    name: str, given: Sequence[str], records: Sequence[Any], load: Callable[[str], T]
) -> list[T]:
    """Load what the outputs with these `records` have under `name`, and then what is given."""
    loaded, option = [], f"--{name.replace('_', '-')}"
    inherited = [value for record in records if record for value in record.get(name, [])]
    for value in dict.fromkeys(inherited) if NONE not in given else ():
        try:
            loaded.append(load(value))
        except EdusieveError as error:
            raise EdusieveError(
                f"An earlier run was given {option} {value}, which still applies. {error} "
                f"To go on without it, pass {option} {NONE}, and name those that should stay."
            ) from error
    return loaded + [load(value) for value in given if value != NONE]


def block_lists(
    given: Sequence[str], records: Sequence[Any]
) -> tuple["BlockSites", dict[str, Any]]:
    """The stage, and what the output must record: nothing if it has never had a list."""
    from edusieve.transforms.stages.block_sites import BlockSites, SiteList  # Slow for `--help`.

    for record in filter(None, records):
        if record["settings"].get("block_sites") and "block_sites" not in record and not given:
            raise EdusieveError("An earlier run had block lists. Name them with --block-sites.")
    lists = tuple(dict.fromkeys(with_inherited("block_sites", given, records, SiteList.at)))
    had_lists = any("block_sites" in record for record in records if record)
    return BlockSites(lists), {
        "block_sites": [one.url for one in lists]
    } if lists or had_lists else {}
