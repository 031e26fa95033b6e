"""A user's Python object as bytes: to run it elsewhere, and to tell whether it was edited."""

import dis
import hashlib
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
_PLAIN = {str, bytes, int, float, bool, type(None)}
# The modules that stages import, as this process first saw them.
_read: dict[str, tuple[Path, bytes]] = {}


def is_users_file(path: str) -> bool:
    return not (
        path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path
    )


def describe(value: Any) -> tuple[bytes, set[ModuleType]]:
    """A digest of an object, and the user's own modules that it uses.

    It is equal in any process while its code, and the values that this code uses, are the same.
    """
    digests = _Digests()
    return digests.of(value), digests.modules


def describe_source(source: bytes) -> bytes:
    """A file's bytes, with those of the user's own modules that it imports."""
    return b"".join([source, *_imported(compile(source, "", "exec"), "", {}).values()])


def forget_edited_modules() -> None:
    """Python imports a module once, so after an edit this process would still run the old code."""
    if any(not path.exists() or path.read_bytes() != source for path, source in _read.values()):
        for name in _read:
            sys.modules.pop(name, None)
        _read.clear()


def pickled_whole(value: Any, modules: set[ModuleType]) -> bytes:
    """With the code of the user's own `modules`, which a worker could not import."""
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


class _Digests:
    """Each object's digest is of a pickle in which its parts stand as their own digests.

    So it leaves out addresses, line numbers, file names and the order of sets.
    """

    def __init__(self) -> None:
        self.modules: set[ModuleType] = set()
        self._known: dict[int, tuple[Any, bytes]] = {}  # Each is held, so its id stays its own.

    def of(self, value: Any) -> bytes:
        if id(value) not in self._known:
            self._known[id(value)] = value, b"itself"  # It may lead back to itself.
            buffer = io.BytesIO()
            _ShallowPickler(buffer, self, essence := self._essence(value)).dump(essence)
            self._known[id(value)] = value, hashlib.sha256(buffer.getvalue()).digest()
        return self._known[id(value)][1]

    def _essence(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            if all(type(member) in _PLAIN for member in value):
                return repr(sorted(map(repr, value)))
            # The classes come first, since an enum's leads back to its members.
            kinds = sorted(map(self.of, sorted(set(map(type, value)), key=repr)))
            return kinds + sorted(map(self.of, value))
        if isinstance(value, CodeType):
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, property | staticmethod | classmethod):
            return [value.fget if isinstance(value, property) else value.__func__]
        if hasattr(type(value), "cache_info"):  # a function under lru_cache
            return [value.__wrapped__]
        if not isinstance(value, ModuleType | FunctionType | type):
            return value
        name = value.__name__ if isinstance(value, ModuleType) else value.__module__
        path = getattr(sys.modules.get(name), "__file__", None)
        if name != "__main__" and (path is None or not is_users_file(path)):
            return f"{name} {getattr(value, '__qualname__', '')}"
        self.modules.add(sys.modules[name])
        return _contents(value)


class _ShallowPickler(_Pickler):
    def __init__(self, file: io.BytesIO, digests: _Digests, whole: Any) -> None:
        super().__init__(file)
        self._digests, self._whole = digests, whole
        self.fast = True  # So the bytes do not tell which equal strings are one object.

    def persistent_id(self, value: Any) -> bytes | None:
        """What stands for a part, or None to pickle it as usual."""
        if value is self._whole:
            self._whole = None
            return None
        return None if type(value) in _PLAIN else self._digests.of(value)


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
    return code, value.__defaults__, value.__kwdefaults__, cells, used, imported, vars(value)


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
                _read.setdefault(name, (Path(spec.origin), sources[name]))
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
