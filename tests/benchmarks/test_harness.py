"""The parts of the benchmark that need no GPU: its graphs, its check, its floors and its report."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest
import torch

from benchmarks import cases, report
from benchmarks.cases import Case
from benchmarks.entrants import Roster
from benchmarks.inputs import LARGEST_ERROR, Checker, draw
from benchmarks.suites import suites

SMALL = Case("small", 2, 4, 2, 40, 40, 16, dtype=torch.float16)
VARIANTS = {
    "window": {"window": 7, "layout": "bhsd"},
    "cache": {"pattern": "cache", "queries": 1, "window": 7},
    "transposed": {"pattern": "dense", "bias": True, "value_depth": 32, "transposed": "qv", "layout": "bhsd"},
    "soft-cap": {"soft_cap": 2.0},
    "alibi": {"alibi": True},
    **{
        name: {"pattern": name, "window": 7}
        for name in ("chunked", "document", "prefix-lm", "global", "tensor")
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_check_passes_right_results_and_no_others(variant, monkeypatch):
    monkeypatch.setattr(cases, "CHUNK", 16)
    monkeypatch.setattr(cases, "GLOBAL_KEYS", 2)
    case = replace(SMALL, **VARIANTS[variant])
    inputs = draw(case, case.extras("cpu"), 2, "cpu")
    checker = Checker(case, inputs)
    names = ["attnc", "attention"] + ["sdpa"] * (not case.soft_cap and not case.alibi)
    for name in names + ["backend", "pages-of-1"] * (variant == "cache"):
        first, second = Roster()[name](case, inputs)
        assert checker.error(first()) < LARGEST_ERROR[case.dtype] < checker.error(second())


def test_the_cost_counts_only_what_is_visible():
    assert replace(SMALL, window=1).cost({}, "cpu") == (4 * 2 * 79 * 4 * 16, 2 * 40 * (4 + 2) * 2 * 16 * 2)
    decode, last = replace(SMALL, pattern="cache", queries=1, window=7), torch.tensor([2, 30])
    assert decode.cost({"last": last}, "cpu") == (4 * 11 * 4 * 16, (11 * 2 + 2 * 4) * 2 * 16 * 2)


def test_a_seed_names_its_sweep():
    assert suites(1)["sweep"] == suites(1)["sweep"] != suites(2)["sweep"]


def test_the_report_shows_losses_and_failures():
    def row(case, notes, **times):
        cost = {"operations": 800, "bytes": 30}
        return {
            "suite": "masks",
            "case": case,
            "entrants": [*times, *notes],
            "times": times,
            "notes": notes,
            **cost,
        }

    rows = [
        row("won", {}, attnc=10, flex=80, fa3=90, outsider=5),
        row("lost <", {"fa3": "unsupported: no bias"}, attnc=20, flex=10),
        row("broken", {"attnc": "failed: it is wrong"}, flex=10),
    ]
    machine = {"gpu": "GPU", "versions": {}, "operations_per_us": 400, "bytes_per_us": 10}
    results = {"machine": machine, "peers": ["flex", "fa3"], "rows": rows}
    text = report.markdown(results)
    assert "| won | 3.0 | 10.0 | 80.0 | 90.0 | **5.0** | 8.00 |" in text
    assert "| lost < | 3.0 | 20.0 | **10.0** | - | - | 0.50 (loss) |" in text
    assert "over 2 of 3 cases: **2.00x**" in text and "- broken: attnc failed: it is wrong" in text
    labels = {element.text for element in ElementTree.fromstring(report.chart(results, "masks"))}
    assert {"won", "8.00x", "lost <", "0.50x"} <= labels
