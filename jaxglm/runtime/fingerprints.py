"""The keys of stored programs: everything that decides what XLA would compile, in a form that outlasts the process."""

import hashlib
import os
import platform
import sys
from enum import Enum
from functools import cache, partial
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxglm.runtime.devices import core_count

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("jax", "jaxlib", "numpy", "math", "builtins")
_LAZY_LIBRARIES = ("scipy", "blackjax", "optax")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))


class Foreign(Exception):
    """The value is or holds a user's code or array, whose effect on a program only a trace can show."""


def describe(value: Any) -> Any:
    """Nested lists of text and numbers that are equal only for values that behave alike, given the same source."""
    kind = type(value)
    if kind in _PLAIN or value is type(None) or isinstance(value, np.number | np.bool | np.dtype):
        return value
    if isinstance(value, jax.tree_util.PyTreeDef):
        return [describe(value.node_data()), *map(describe, value.children())]
    if isinstance(value, tuple | list):
        return [describe(kind), *map(describe, value)]
    if kind is dict:
        return ["dict", *map(describe, value.items())]
    if kind in (set, frozenset):
        return ["set", *sorted(repr(describe(member)) for member in value)]
    if kind is partial:
        return ["partial", *map(describe, (value.func, value.args, value.keywords))]
    if kind is MethodType:
        return ["method", describe(value.__func__), describe(value.__self__)]
    if kind is FunctionType and value.__code__.co_filename.startswith(_PACKAGE):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [_place(value.__code__), *map(describe, (cells, value.__defaults__, value.__kwdefaults__))]
    if name := _importable_name(value):
        return [name]
    if kind.__module__.startswith("jaxglm."):
        # An object that compares by a `_key` may also hold what differs from process to process, such as its hash.
        state = value.name if isinstance(value, Enum) else vars(value).get("_key", vars(value))
        return [describe(kind), describe(state)]
    raise Foreign


def _place(code: CodeType) -> str:
    """Two lambdas can share a name and a line, but not their columns or, where Python drops those, their code."""
    constants = [_place(each) if isinstance(each, CodeType) else describe(each) for each in code.co_consts]
    file = code.co_filename.removeprefix(_PACKAGE)
    return repr((file, code.co_qualname, code.co_firstlineno, code.co_code, code.co_names, constants))


def _importable_name(value: Any) -> str | None:
    """Of a class or function at the top level of this package, or of a library whose version is in the key."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and module.split(".")[0] in ("jaxglm", *_LIBRARIES)):
        return None
    return f"{module}.{name}" if getattr(sys.modules.get(module), name, None) is value else None


def key_of(program: Any, options: dict[str, Any], device: Any) -> str:
    """`program` is a description or a lowered program's text. Call it under the settings in which it is compiled."""
    ignored = ("cache", "_log", "default_device")
    settings = [item for item in sorted(jax.config.values.items()) if not any(word in item[0] for word in ignored)]
    hardware = (device.platform, device.device_kind, device.id, device.client.platform_version, core_count())
    parts = (program, sorted(options.items()), settings, hardware, os.environ.get("XLA_FLAGS"), _installation())
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _installation() -> tuple[Any, ...]:
    # Importing a library, or reading its metadata, costs more than loading a program. An upgrade rewrites its files.
    origins = [spec.origin for spec in map(find_spec, _LAZY_LIBRARIES) if spec and spec.origin]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, origins)]
    return _IMPORTED_SOURCE, sys.version, jax.__version__, jaxlib.__version__, np.__version__, stamps, _processor()


def _processor() -> list[str]:
    """Machine code may use any instruction of the CPU that compiled it, and a home folder may serve many machines."""
    try:
        with open("/proc/cpuinfo") as file:
            first = list(takewhile(str.strip, file))
    except OSError:
        first = []
    wanted = ("vendor_id", "model", "flags", "Features", "CPU implementer", "CPU part")
    return [line for line in first if line.startswith(wanted)] or [platform.node(), platform.machine()]


def _source() -> str | None:
    """None if the package has no files to read, as in a frozen program."""
    digest, paths = hashlib.sha256(), sorted(map(str, Path(_PACKAGE).rglob("*.py")))
    try:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                digest.update(path.removeprefix(_PACKAGE).encode() + b"\0" + file.read() + b"\0")
    except OSError:
        return None
    return digest.hexdigest() if paths else None


_IMPORTED_SOURCE = _source()


def source_is_as_imported() -> bool:
    """After an upgrade under a running process, its modules may be a mixture that no key describes."""
    return _IMPORTED_SOURCE is not None and _source() == _IMPORTED_SOURCE
