"""Emitted files on disk. Triton reads a kernel's source from its file, and caches the binary itself."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from types import ModuleType

from ..dialects.diagnostics import CompileError
from .files import write_atomically


def cache_folder() -> Path:
    if chosen := os.environ.get("ATTNC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "attnc"


def store(path: Path, data: bytes) -> None:
    try:
        if not path.is_file() or path.read_bytes() != data:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(path, data)
    except OSError as error:
        raise CompileError.at(
            str(path.parent), f"{error.strerror}; set ATTNC_CACHE_DIR to a writable folder"
        ) from None


def load_source(source: str) -> ModuleType:
    """Runs an emitted file as a new module. The file is named by its content."""
    data = source.encode()
    store(path := cache_folder() / f"graph_{hashlib.sha256(data).hexdigest()[:32]}.py", data)
    module = ModuleType("attnc_graph")
    module.__file__ = str(path)
    exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    return module
