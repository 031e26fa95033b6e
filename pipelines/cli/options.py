"""Options that the commands share, and `--config`, which any flag overrides."""

import argparse
import difflib
import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_type_hints

import yaml

from edusieve.models.errors import EdusieveError
from edusieve.models.inference.compute import PRECISIONS, check_device, check_devices

SHIPPED = Path(str(resources.files("edusieve.run_configs")))

# Beam's lists of unrelated settings. Overriding one whole would drop a config's GPU.
_ADDED_TO = ("experiment", "dataflow_service_option")

T = TypeVar("T")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None, *, with_config: bool = True) -> None:
        super().__init__(f"edusieve {command}", description=description, allow_abbrev=False)
        if with_config:
            self.add_argument("--config", metavar="FILE", help="YAML with any of these options")

    def has(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def error(self, message: str) -> NoReturn:
        raise EdusieveError(f"{message}. See `{self.prog} --help`.")

    def add_pages(self, *, required: bool = True) -> None:
        self.add_argument(
            "--input",
            action="extend",
            nargs="+",
            required=required,
            metavar="PATH",
            help="a file, folder or glob, local or any fsspec URL; repeatable",
        )
        self.add_reading()

    def add_reading(self) -> None:
        add = self.add_argument
        add("--exclude", action="append", default=[], metavar="GLOB", help="files to leave out")
        add("--text-column", default="text", metavar="NAME", help="default: text")

    def add_hardware(self, *, several_gpus: bool = False) -> None:
        add = self.add_argument
        check = check_devices if several_gpus else check_device
        what = "auto (default), cpu, cuda or cuda:N"
        if several_gpus:
            what += "; auto and cuda use every GPU, and cuda:0,cuda:2 chooses"
        add("--device", type=check, default="auto", help=what)
        what = "default: the fastest that the device really has"
        add("--precision", choices=PRECISIONS, default="auto", help=what)

    def add_keep(self, rivals: Any = None) -> None:
        add = (rivals or self.add_mutually_exclusive_group()).add_argument
        add("--threshold", type=number(int, 0, 5), help="lowest int_score kept (default 3)")
        add("--min-score", type=number(float), metavar="X", help="a cut on the raw score instead")

    def add_pooling(self, default: str) -> None:
        what = f"the tokens that make a page's embedding (default: {default})"
        self.add_argument("--pooling", choices=["mean", "first"], help=what)

    def add_number(self, flag: str, kind: Callable[[str], Any], default: float, what: str) -> None:
        described = f"{what} (default {default:g})"
        self.add_argument(flag, type=kind, default=default, metavar="N", help=described)

    @staticmethod
    def fill(kind: type[T], parsed: argparse.Namespace, **given: Any) -> T:
        """A dataclass whose fields are `given`, or else the options of the same name.

        A field that is itself a dataclass is filled in the same way.
        """
        assert is_dataclass(kind)
        types = get_type_hints(kind)
        for name in {field.name for field in fields(kind)} - set(given):
            if is_dataclass(types[name]):
                given[name] = Parser.fill(types[name], parsed)
            elif name in parsed:
                given[name] = getattr(parsed, name)
        return kind(**given)

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        options, unknown = self.parse_some(argv)
        if unknown:
            self.refuse(unknown[0])
        return options

    def parse_into(self, kind: type[T], argv: Sequence[str] | None) -> tuple[T, list[str]]:
        """Our options as a dataclass, and the flags that are not ours."""
        options, others = self.parse_some(argv)
        return self.fill(kind, options), others

    def parse_some(self, argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
        """Our options, and the flags that are not ours, from the config and the command line."""
        flags = list(sys.argv[1:] if argv is None else argv)
        finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        finder.add_argument("--config", nargs="?")
        if config := finder.parse_known_args(flags)[0].config:
            if "config" in (options := read_config(config)):
                raise EdusieveError(f"{config}: `config` cannot be nested. Copy its lines here.")
            flags = self.as_flags(options, config, flags) + flags
        for flag, before in zip(flags, ["An argument", *flags], strict=False):
            if not flag or (flag.endswith("=") and self.has(flag[:-1])):
                self.error(f"{flag[:-1] or before} is empty, as an unset variable would leave it")
        return self.parse_known_args(flags)

    def refuse(self, flag: str, others: Iterable[str] = ()) -> NoReturn:
        name = flag.partition("=")[0]
        close = difflib.get_close_matches(name, [*self._option_string_actions, *others], 1, 0.75)
        self.error(f"Unknown option {name}" + (f" (did you mean {close[0]}?)" if close else ""))

    def as_flags(self, options: dict[str, Any], config: str, flags: list[str]) -> list[str]:
        """Those of a config's `options` that `flags` do not override."""
        given = {flag.partition("=")[0] for flag in flags}
        for group in self._mutually_exclusive_groups:  # A flag overrides its rivals too.
            rivals = {name for action in group._group_actions for name in action.option_strings}
            given |= rivals if rivals & given else set()
        result = []
        for key, value in options.items():
            ours = self._option_string_actions.get(flag := "--" + key.replace("_", "-"))
            flag = flag if ours else f"--{key}"
            value = json.dumps(value) if ours and ours.metavar == "JSON" else value
            values = value if isinstance(value, list) else [value]
            repeats = not ours or isinstance(ours, argparse._AppendAction)
            if not all(isinstance(item, str) for item in values):
                raise EdusieveError(f"{config}: `{key}` cannot be nested. Write one option a line.")
            if len(values) > 1 and not repeats:
                raise EdusieveError(f"{config}: `{key}` takes one value, not a list.")
            if flag in given and key.removesuffix("s") not in _ADDED_TO:
                continue
            if ours and ours.nargs == 0:
                result += [flag] if _truth("".join(values), config, key) else []
            elif {"", "~", "null"} & set(values):
                raise EdusieveError(f"{config}: `{key}` has no value. Give it one, or remove it.")
            else:
                result += [f"{flag}={item}" for item in values]
        return result


class _ConfigLoader(yaml.BaseLoader):
    """Keeps values as text, so that `1.20` and `no` mean what they do on the command line."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        keys = [str(key.value).replace("_", "-") for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"`{twice[0]}` is set twice")
        return mapping


def shipped(name: str) -> str:
    """An installed package has no checkout, so `run_configs/NAME` also finds the shipped file."""
    path = Path(name)
    is_ours = path.parent == Path("run_configs") and not path.exists()
    return str(SHIPPED / path.name) if is_ours else name


def read_config(name: str, given_as: str = "--config") -> dict[str, Any]:
    path = Path(shipped(name)).expanduser()
    try:
        config = yaml.load(path.read_bytes(), _ConfigLoader) or {}
    except (OSError, yaml.YAMLError) as error:
        reason = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise EdusieveError(f"Cannot read {name}: {reason}. Check {given_as}.") from error
    if not isinstance(config, dict):
        raise EdusieveError(f"{name} must hold `option: value` lines.")
    return config


def _truth(value: str, config: str, key: str) -> bool:
    if (truth := yaml.SafeLoader.bool_values.get(value.lower())) is None:
        raise EdusieveError(f"{config}: `{key}` must be true or false, not `{value}`.")
    return bool(truth)


def number(
    kind: type[int] | type[float], low: float = -math.inf, high: float = math.inf
) -> Callable[[str], Any]:
    """An argparse type for a finite number from `low` to `high`."""

    def convert(text: str) -> float:
        value = kind(text)
        if not (low <= value <= high and math.isfinite(value)):
            bounds = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
            raise argparse.ArgumentTypeError(f"must be {bounds}, not {text}")
        return value

    convert.__name__ = "whole number" if kind is int else "number"
    return convert
