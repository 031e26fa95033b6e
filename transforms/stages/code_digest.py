"""A user's Python object as bytes: to run it elsewhere, and to tell whether it was edited."""

import dis
import io
import sys
import sysconfig
from collections.abc import Iterator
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
    return not path.startswith(_INSTALLED)


def describe(value: Any) -> bytes:
    """Equal in any process while its code, and the values that this code uses, are the same."""
    return _Describer({}).bytes_of(value)


def pickled_whole(value: Any) -> bytes:
    """With the code of the user's own modules, which a worker could not import."""
    met: dict[int, str] = {}
    _Describer(met).bytes_of(value)
    modules = {sys.modules[name] for name in met.values() if name in sys.modules}
    added = [m for m in modules if m.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class _Describer(cloudpickle.Pickler):
    """A pickle that leaves out addresses, line numbers, file names and the order of sets."""

    def __init__(self, met: dict[int, str]) -> None:
        """`met` gathers the user's own functions, classes and modules: by id, each one's module."""
        self._met = met
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.fast = True

    def bytes_of(self, value: Any) -> bytes:
        inner = _Describer(self._met)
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
            return None
        module = value.__name__ if isinstance(value, ModuleType) else value.__module__
        path = getattr(sys.modules.get(module), "__file__", None)
        is_users = module == "__main__" or (path is not None and is_users_file(path))
        if not is_users or id(value) in self._met:
            return value.__name__.encode()
        self._met[id(value)] = module
        return self.bytes_of(_contents(value))


def _contents(value: ModuleType | FunctionType | type) -> Any:
    if isinstance(value, ModuleType):
        return {name: one for name, one in vars(value).items() if not name.startswith("__")}
    if isinstance(value, type):
        return value.__bases__, {k: v for k, v in vars(value).items() if k not in _AUTOMATIC}
    used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
