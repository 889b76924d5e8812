"""The disk cache of compiled code, weights and tables, and atomic file writes."""

import atexit
import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import platformdirs
import safetensors.numpy
from filelock import FileLock

Arrays = dict[str, np.ndarray]


def _get_cache_root() -> str:
    return os.environ.get("RAENV_CACHE") or platformdirs.user_cache_dir("raenv")


@functools.cache
def _get_temporary_root() -> Path:
    """Return the fallback cache directory, which is created by the first write to it."""
    root = Path(tempfile.gettempdir(), f"raenv-{uuid.uuid4().hex}")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return root


def compute_digest(*values: object) -> str:
    """Return a 20-character hash of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]


def compute_content_digest(arrays: Arrays) -> str:
    """Return a hash of the names and bytes of `arrays`."""
    return compute_digest(
        {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
    )


def compute_source_digest(*sources: Path) -> str:
    """Return a hash of `sources`: files, or directories of Python files."""
    files = [file for source in sources for file in sorted(source.rglob("*.py")) or [source]]
    return compute_digest([file.read_text(encoding="utf-8") for file in files])


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def save_text(path: Path, text: str) -> None:
    """Write `text` to `path` in UTF-8, atomically."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write `arrays` to `path` as a safetensors file with a checksum."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    data = safetensors.numpy.save(arrays, {"checksum": compute_content_digest(arrays)})
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def read_arrays(path: Path) -> tuple[Arrays, str | None]:
    """Return the unverified arrays in the safetensors file `path`, and its checksum or None."""
    with safetensors.safe_open(path, "np") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return arrays, (file.metadata() or {}).get("checksum")


def load_arrays(path: Path) -> Arrays | None:
    """Return the arrays at `path`, or None if the file is missing or fails its checksum."""
    try:
        arrays, checksum = read_arrays(path)
    except OSError, safetensors.SafetensorError:
        return None
    return arrays if checksum == compute_content_digest(arrays) else None


def _load_fallback(relative_path: Path) -> Arrays | None:
    try:
        return load_arrays(_get_temporary_root() / relative_path)
    except OSError:  # on a full disk there is no temporary directory
        return None


def load_or_compute_arrays(namespace: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Load the cache entry `namespace/key`, or `compute` and store it under a file lock."""
    relative_path = Path(namespace, f"{key}.safetensors")
    path = _get_cache_root() / relative_path
    # This needs no lock, so it works in a read-only cache.
    if arrays := load_arrays(path) or _load_fallback(relative_path):
        return arrays
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if not (arrays := load_arrays(path)):
            arrays = compute()
            try:
                save_arrays(path, arrays)
            except OSError:  # read-only, or full
                with contextlib.suppress(OSError):
                    save_arrays(_get_temporary_root() / relative_path, arrays)
    return arrays
