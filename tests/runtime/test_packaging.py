"""An editable install finds every folder, so a package that a wheel would lack must be looked for."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOT_SHIPPED = ("benchmarks", "tests")


def test_pyproject_lists_every_header():
    data = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    folders = {ROOT.joinpath(*package.split(".")[1:]): patterns for package, patterns in data.items()}
    listed = {path for folder, patterns in folders.items() for x in patterns for path in folder.glob(x)}
    assert listed == {*(ROOT / "lowering").rglob("*.h")} != set()


def test_pyproject_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    tops = [path.parent for path in ROOT.glob("*/__init__.py") if path.parent.name not in NOT_SHIPPED]
    folders = {path.parent.relative_to(ROOT) for top in tops for path in top.rglob("*.py")}
    assert set(listed) == {"attnc", *(".".join(["attnc", *folder.parts]) for folder in folders)}
