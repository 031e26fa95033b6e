"""A job file: `prepare`, `curate` and `export`, of which each reads the one before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from edusieve.models.errors import EdusieveError
from edusieve.pipelines import curate, export, prepare
from edusieve.pipelines.cli.options import Parser, read_config
from edusieve.pipelines.curating.options import CurateOptions
from edusieve.pipelines.preparing.options import PrepareOptions

COMMANDS: dict[str, tuple[ModuleType, type]] = {
    "prepare": (prepare, PrepareOptions),
    "curate": (curate, CurateOptions),
    "export": (export, export.ExportOptions),
}


@dataclass(frozen=True)
class Step:
    name: str
    flags: list[str]  # without the step before as an input
    output: str

    def parse(self, *before: str) -> tuple[Any, list[str]]:
        command, kind = COMMANDS[self.name]
        return command.make_parser().parse_into(kind, [*before, *self.flags])

    def run(self, *before: str) -> int:
        return int(COMMANDS[self.name][0].run(*self.parse(*before)))


def read_steps(file: str, root: str | None, flags: Sequence[str] = ()) -> list[Step]:
    """`root` holds the steps' outputs. It and `flags` override the file."""
    shared = read_config(file, "the job file's path, and put it before the options")
    own = {name: shared.pop(name) or {} for name in COMMANDS if name in shared}
    given_config, flags = Parser("run", None).parse_known_args(flags)
    for config in filter(None, [shared.pop("config", None), given_config.config]):
        shared = read_config(config) | shared  # So that each of its options finds its steps.
    parsers = {name: COMMANDS[name][0].make_parser() for name in own}
    advice = (
        f"{file} must name steps among {', '.join(COMMANDS)}, "
        "each with `option: value` lines indented below it"
    )
    for name, value in shared.items():
        if isinstance(value, dict) and not any(one.has(f"--{name}") for one in parsers.values()):
            raise EdusieveError(f"{advice}, and `{name}` is no step.")
    if not own or not all(isinstance(options, dict) for options in own.values()):
        raise EdusieveError(f"{advice}.")
    usual = shared.pop("output", None)
    steps = []
    for name, parser in parsers.items():
        given = list(_flags_of(name, flags, parsers))
        options = {k: v for k, v in shared.items() if _goes_to(name, f"--{k}", parsers)} | own[name]
        output = options.pop("output", None)
        if root or not output:
            output = (root or usual) and f"{root or usual}/{name}"
        if not (output and isinstance(output, str)):
            raise EdusieveError(f"{file} gives {name} no `output`. Add one, or pass --output.")
        given = parser.as_flags(options, f"{file}, in {name}", given) + given
        steps.append(Step(name, [*given, f"--output={output}"], output))
    return steps


def _flags_of(step: str, flags: Sequence[str], parsers: dict[str, Parser]) -> Iterator[str]:
    """A value goes where the option before it does."""
    wanted = True
    for word in flags:
        if word.startswith("--"):
            wanted = _goes_to(step, word, parsers)
        if wanted:
            yield word


def _goes_to(step: str, flag: str, parsers: dict[str, Parser]) -> bool:
    """An option goes to each step that has it. One that none has is Beam's, and goes to all."""
    flag = flag.partition("=")[0].replace("_", "-")
    if flag == "--scores" and "curate" in parsers:  # It is also a name for prepare's --parts.
        return step == "curate"
    takers = [name for name, parser in parsers.items() if parser.has(flag)] or list(parsers)
    # Only `prepare` gives the text column another name.
    renamed = flag == "--text-column" and "prepare" in parsers
    return step in (takers[:1] if renamed or flag in ("--input", "--exclude") else takers)
