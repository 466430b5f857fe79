"""Configuration for lit, which provides `config` as it runs this file."""

# ruff: noqa: F821
import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

import lit.formats

config.name = "attnc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(Path(__file__).parent)

# Scratch files stay out of the source tree. The folder goes when lit exits.
scratch = tempfile.mkdtemp(prefix="attnc-lit-")
atexit.register(shutil.rmtree, scratch, ignore_errors=True)
config.test_exec_root = scratch

# The tools are those installed beside this Python, whether or not its environment is active.
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["XDG_CACHE_HOME"] = scratch
config.substitutions += [("%python", sys.executable), (r"\bFileCheck\b", "filecheck")]
