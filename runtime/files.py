"""Writing a file so that it is either whole or as it was before."""

import os
import tempfile
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """The file appears by a rename, so processes may race or die at any point."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device cannot be replaced
        Path(path).write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    # In a folder of its own, the new file gets the usual permissions, which mkstemp's would not.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".attnc-") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
