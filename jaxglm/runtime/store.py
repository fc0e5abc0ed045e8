"""The folder of stored programs. Whatever goes wrong with it is a miss, and never an error."""

import hashlib
import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MAX_BYTES = 512 * 2**20
_OFF = ("off", "0", "false", "no", "none")
_OURS = re.compile(r"[0-9a-f]{64}\.(program|\w+\.partial)")  # the folder may hold the user's own files too
_CHECKSUM_BYTES = 32


def location() -> Path | None:
    """Where the environment puts the cache, or None if it turns it off."""
    chosen = os.environ.get("JAXGLM_CACHE", "").strip()
    if chosen.lower() in _OFF:
        return None
    with suppress(OSError, RuntimeError, KeyError):  # there may be no home directory
        folder = Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("jaxglm", False)
        return folder if folder.is_absolute() else None
    return None


def read(folder: Path, key: str) -> bytes | None:
    """What was written under this key, if it is whole and nobody else could have changed it."""
    path = folder / f"{key}.program"
    with suppress(OSError):
        if not (_is_private(folder, folder.stat()) and stat.S_ISREG(path.lstat().st_mode)):
            return None
        with path.open("rb") as file:
            if not _is_private(path, os.fstat(file.fileno())):
                return None
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, content):
            with suppress(OSError):
                os.utime(path)  # the least recently used go first
            return content
    return None


def can_write(folder: Path) -> bool:
    """Creates the folder if need be."""
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return _is_private(folder, folder.stat()) and os.access(folder, os.W_OK)
    return False


def write(folder: Path, key: str, content: bytes) -> None:
    """An entry appears whole or not at all, so processes need no lock."""
    with suppress(OSError):
        descriptor, partial = tempfile.mkstemp(".partial", f"{key}.", folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([_checksum(key, content), content])
            os.replace(partial, folder / f"{key}.program")
        finally:
            Path(partial).unlink(missing_ok=True)
        _trim(folder)


def remove(folder: Path, key: str) -> None:
    with suppress(OSError):
        (folder / f"{key}.program").unlink()


def _checksum(key: str, content: bytes) -> bytes:
    """It covers the key, so that an entry under another's name is refused."""
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(path: Path, status: os.stat_result) -> bool:
    """An entry is machine code, so whoever can write one can run anything as the user."""
    if not hasattr(os, "geteuid"):  # Windows has no such modes, but keeps others out of a user's profile
        return path.resolve().is_relative_to(os.path.expanduser("~"))
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _trim(folder: Path) -> None:
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(folder)):
        with suppress(OSError):  # another process may be trimming too
            status = os.lstat(path := os.path.join(folder, name))
            entries.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        if (total := total + size) > MAX_BYTES:
            with suppress(OSError):
                os.unlink(path)
