"""A user's Python object as bytes: to run it elsewhere, and to tell whether it was edited."""

import dis
import importlib.util
import io
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),  # edusieve itself
    "<frozen",
)
# What Python puts in a class by itself.
_AUTOMATIC = {"__module__", "__dict__", "__weakref__", "__doc__", "__firstlineno__", "_abc_impl"}
_AUTOMATIC |= {"__dataclass_fields__", "__dataclass_params__", "__slotnames__"}


def is_users_file(path: str) -> bool:
    return not (
        path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path
    )


def describe(value: Any) -> bytes:
    """Equal in any process while its code, and the values that this code uses, are the same."""
    return _Describer({}, {}).bytes_of(value)


def describe_source(source: bytes) -> bytes:
    """A file's bytes, with those of the user's own modules that it imports."""
    return b"".join([source, *_imported(compile(source, "", "exec"), "", {}).values()])


def pickled_whole(value: Any) -> bytes:
    """With the code of the user's own modules, which a worker could not import."""
    met: dict[int, str] = {}
    _Describer(met, {}).bytes_of(value)
    modules = {sys.modules[name] for name in met.values() if name in sys.modules}
    added = [m for m in modules if m.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        buffer = io.BytesIO()
        _Pickler(buffer).dump(value)
        return buffer.getvalue()
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, cached_property):  # Python 3.11 gives it a lock, which has no pickle.
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


class _Describer(_Pickler):
    """A pickle that leaves out addresses, line numbers, file names and the order of sets."""

    def __init__(self, met: dict[int, str], seen: dict[int, Any]) -> None:
        """`met` gathers the user's own functions, classes and modules: by id, each one's module.

        `seen` holds the other objects that could lead back to themselves.
        """
        self._met, self._seen = met, seen
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.fast = True  # So the bytes do not tell which equal strings are one object.

    def bytes_of(self, value: Any) -> bytes:
        inner = _Describer(self._met, self._seen)
        inner.dump(value)
        return inner._buffer.getvalue()

    def persistent_id(self, value: Any) -> bytes | None:
        """What stands for a value, or None to pickle it as usual."""
        if isinstance(value, set | frozenset):
            return self.bytes_of(sorted(map(self.bytes_of, value)))
        if isinstance(value, CodeType):
            return self.bytes_of([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, property | staticmethod | classmethod):
            return self.bytes_of(value.fget if isinstance(value, property) else value.__func__)
        if hasattr(value, "cache_info") and not isinstance(value, type):
            return self.bytes_of(value.__wrapped__)
        if not isinstance(value, ModuleType | FunctionType | type):
            return self._of_data(value)
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        path = getattr(sys.modules.get(module), "__file__", None)
        is_users = module == "__main__" or (path is not None and is_users_file(path))
        if not is_users or id(value) in self._met:
            return value.__name__.encode()
        self._met[id(value)] = module
        return self.bytes_of(_contents(value))

    def _of_data(self, value: Any) -> bytes | None:
        if isinstance(value, list | dict) or hasattr(value, "__dict__"):
            if id(value) in self._seen:
                return b"seen before"
            self._seen[id(value)] = value
        if type(value) is dict and all(isinstance(key, str) for key in value):
            return self.bytes_of(sorted(value.items()))  # Its order may have come from a set.
        return None


def _contents(value: ModuleType | FunctionType | type) -> Any:
    if isinstance(value, ModuleType):
        return {name: one for name, one in vars(value).items() if not name.startswith("__")}
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if k not in _AUTOMATIC}
    code = value.__code__
    names = [one.argval for one in _instructions(code) if one.opname == "LOAD_GLOBAL"]
    used = [value.__globals__.get(name) for name in names]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    imported = _imported(code, value.__globals__.get("__package__") or "", {})
    return code, value.__defaults__, value.__kwdefaults__, cells, used, imported


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Also those of the functions inside it."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            yield instruction


def _imported(code: CodeType, package: str, sources: dict[str, bytes]) -> dict[str, bytes]:
    """Add to `sources` the user's own modules that the code imports, or that those do in turn."""
    for name in _module_names(code, package):
        with suppress(ImportError, ValueError, SyntaxError):  # The stage meets that itself.
            top = importlib.util.find_spec(name.partition(".")[0])
            if name in sources or not top or (top.origin and not _is_users_source(top.origin)):
                continue
            spec = importlib.util.find_spec(name)
            if spec and spec.origin and _is_users_source(spec.origin):
                sources[name] = Path(spec.origin).read_bytes()
                _imported(compile(sources[name], "", "exec"), spec.parent or "", sources)
    return sources


def _module_names(code: CodeType, package: str) -> Iterator[str]:
    """Of its imports. In `from a import b`, either may be a module."""
    steps = list(_instructions(code))
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and (package or not level.argval):
            name = importlib.util.resolve_name("." * level.argval + step.argval, package)
            yield name
            yield from (f"{name}.{member}" for member in members.argval or ())


def _is_users_source(path: str) -> bool:
    return path.endswith(".py") and is_users_file(path)
