"""The container of a saved fit: an uncompressed zip of one JSON document, .npy arrays and a checksum."""

import hashlib
import io
import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxglm.errors import InputError

FORMAT, VERSION = "jaxglm fit", 2
_DOCUMENT, _CHECKSUM = "fit.json", "sha256.txt"
_FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_ZIP_FAULTS = (zipfile.BadZipFile, EOFError, RuntimeError, OSError, *_FAULTS)


def write(path: Path, document: Mapping[str, Any]) -> None:
    """Replace `path` in one step. Each array in `document` becomes a member, and its name takes its place."""
    if not path.parent.is_dir():
        raise InputError(f"Cannot save to {path}: there is no folder {path.parent}.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot save to {path}, which is a folder or a device. Give the name of a file.")
    arrays: dict[str, np.ndarray] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name := f"arrays/{len(arrays)}.npy"] = value
            return name
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [item if isinstance(item, str) else plain(item) for item in value]
        value = value.item() if isinstance(value, np.generic) else value
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    text = json.dumps(plain({"format": FORMAT, "version": VERSION, **document}), allow_nan=False).encode()
    checksum, partial = hashlib.sha256(text), path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            if path.exists():
                os.chmod(partial, path.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
                for name, array in arrays.items():
                    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as member:
                        for piece in _npy(array):
                            checksum.update(piece)
                            member.write(piece)
                archive.writestr(zipfile.ZipInfo(_CHECKSUM), checksum.hexdigest())
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _npy(array: np.ndarray) -> tuple[bytes, Any]:
    """The header and the bytes of a .npy file. NumPy's own writer would copy the array, and could pickle it."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue(), array.ravel().view(np.uint8).data


class Archive:
    """A file's verified contents, which take no more memory than the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members = members = self._read_members()
        with self.reading():
            self.document: dict[str, Any] = json.loads(members[_DOCUMENT])
            if self.document.get("format") != FORMAT:
                raise self._foreign()
            if self.document["version"] > VERSION:
                raise InputError(
                    f"{path} has format version {self.document['version']}, and this jaxglm reads up to {VERSION}. "
                    "Upgrade jaxglm to open it."
                )
            expected, checksum = members.pop(_CHECKSUM), hashlib.sha256()
            for content in members.values():
                checksum.update(content)
            if checksum.hexdigest().encode() != expected:
                raise ValueError("its checksum shows that it was changed after saving")

    def _foreign(self) -> InputError:
        return InputError(f"{self.path} is not a saved jaxglm fit. jg.load reads the files that fit.save writes.")

    def _read_members(self) -> dict[str, bytes]:
        with open(self.path, "rb") as file:
            if file.read(64)[30:].find(_DOCUMENT.encode()) != 0:  # the name of a zip's first member is at byte 30
                raise self._foreign()
            try:
                with zipfile.ZipFile(file) as archive:
                    entries = archive.infolist()
                    stored = all(
                        e.compress_type == zipfile.ZIP_STORED and e.compress_size == e.file_size for e in entries
                    )
                    if not stored or sum(entry.file_size for entry in entries) > os.fstat(file.fileno()).st_size:
                        raise ValueError("its members are compressed, or claim more bytes than it has")
                    return {entry.filename: archive.read(entry) for entry in entries}
            except _ZIP_FAULTS as error:
                raise InputError(f"{self.path} is truncated or damaged ({error}). Copy or save it again.") from error

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Within this, an entry that is absent or of the wrong kind is reported as damage."""
        try:
            yield
        except InputError:
            raise
        except _FAULTS as error:
            reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{self.path} is damaged: {reason}. Copy or save it again.") from error

    def add(self, array: np.ndarray) -> str:
        """For a migration: the name of a new member."""
        header, content = _npy(array)
        self._members[name := f"added/{secrets.token_hex(8)}"] = header + bytes(content)
        return name

    def copy(self, name: str) -> str:
        """For a migration: another name for a member, so that it can be taken twice."""
        self._members[f"{name} again"] = self._members[name]
        return f"{name} again"

    def array(self, name: str, *shape: int | None, kinds: str = "f") -> np.ndarray:
        """A member, which can be taken once. `shape` has None for any length, and `kinds` lists NumPy's dtype kinds."""
        stream = io.BytesIO(content := self._members.pop(name))
        np.lib.format.read_magic(stream)
        found, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        fits = len(found) == len(shape) and all(want in (None, size) for want, size in zip(shape, found))
        if dtype.kind not in kinds or not fits or math.prod(found) * dtype.itemsize != len(content) - stream.tell():
            raise ValueError(f"{name} has the wrong type or shape")
        values = np.frombuffer(content, dtype, offset=stream.tell()).reshape(found, order="F" if fortran else "C")
        return values.astype(dtype.newbyteorder("="))
