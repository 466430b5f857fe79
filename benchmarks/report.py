"""Turns the results of a race into Markdown tables and a chart: python -m benchmarks.report FILE.json"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

OURS = "attnc"

Results = dict[str, Any]
Row = dict[str, Any]


def speedup(row: Row, peers: Sequence[str]) -> float | None:
    """The best peer's time over ours. An outside entrant is no peer."""
    times = [time for name, time in row["times"].items() if name in peers]
    return min(times) / row["times"][OURS] if times and OURS in row["times"] else None


def markdown(results: Results) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    teraflops, terabytes = machine["operations_per_us"] / 1e6, machine["bytes_per_us"] / 1e6
    parts = [
        f"{machine['gpu']}, {versions}. The floor is the operations at {teraflops:.0f} TFLOP/s or the bytes "
        f"at {terabytes:.2f} TB/s, as a large product and a large copy ran there. "
        "A dash is a case that the peer, or its harness here, does not support."
    ]
    for suite in dict.fromkeys(row["suite"] for row in results["rows"]):
        rows = [row for row in results["rows"] if row["suite"] == suite]
        unit = "Host microseconds per eager call" if suite == "overhead" else "Microseconds per call"
        seed = f", seed {results['seed']}" if suite == "sweep" else ""
        parts += [f"### {suite.capitalize()}", f"{unit}{seed}.", _times(rows, results)]
        parts += [_summary(rows, results["peers"]), _startups(rows), _failures(rows)]
    return "\n\n".join(filter(None, parts))


def _table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *lines))


def _number(microseconds: float) -> str:
    return f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:.0f}"


def _floor(row: Row, machine: dict[str, Any]) -> str:
    if row["suite"] == "overhead" or "bytes" not in row:
        return "-"
    return _number(
        max(row["operations"] / machine["operations_per_us"], row["bytes"] / machine["bytes_per_us"])
    )


def _cell(row: Row, name: str) -> str:
    if name not in row["times"]:
        return "failed" if row["notes"].get(name, "").startswith("failed") else "-"
    text = _number(row["times"][name])
    return f"**{text}**" if row["times"][name] == min(row["times"].values()) else text


def _times(rows: list[Row], results: Results) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row["entrants"]))

    def line(row: Row) -> list[str]:
        ratio = speedup(row, results["peers"])
        verdict = "-" if ratio is None else f"{ratio:.2f}" + " (loss)" * (ratio < 1)
        return [row["case"], _floor(row, results["machine"]), *(_cell(row, name) for name in names), verdict]

    return _table(["Case", "Floor", *names, f"Best peer / {OURS}"], map(line, rows))


def _summary(rows: list[Row], peers: Sequence[str]) -> str:
    def ratios(against: Sequence[str]) -> list[float]:
        return [ratio for row in rows if (ratio := speedup(row, against))]

    if not (best := ratios(peers)):
        return ""
    each = [
        f"{statistics.geometric_mean(some):.2f}x {peer} ({len(some)})"
        for peer in peers
        if (some := ratios([peer]))
    ]
    mean, losses = statistics.geometric_mean(best), sum(ratio < 1 for ratio in best)
    return (
        f"Geometric mean over {len(best)} of {len(rows)} cases: **{mean:.2f}x** the best peer. "
        f"Losses: {losses}. Lowest ratio: {min(best):.2f}. "
        f"Against each peer, on so many cases: {', '.join(each)}."
    )


def _startups(rows: list[Row]) -> str:
    lines = [
        [
            row["case"],
            f"{start['first']:.2f}",
            f"{start['second']:.2f}",
            str(start["files_written_by_second"]),
        ]
        for row in rows
        if (start := row.get("startup"))
    ]
    header = ["Seconds to the first result", "Empty caches", "Second process", "Files that it compiled"]
    return _table(header, lines) if lines else ""


def _failures(rows: list[Row]) -> str:
    notes = ((row["case"], *note) for row in rows for note in row["notes"].items())
    return "\n".join(f"- {case}: {name} {note}" for case, name, note in notes if note.startswith("failed"))


def chart(results: Results, suite: str) -> str:
    """An SVG image with one bar for each case of the suite."""
    rows = [row for row in results["rows"] if row["suite"] == suite]
    bars = [(row["case"], ratio) for row in rows if (ratio := speedup(row, results["peers"]))]
    if not bars:
        raise ValueError(f"no case of the suite '{suite}' has times for both {OURS} and a peer")
    top, pitch, span = 44, 22, 440
    left = 20 + 7 * max(len(name) for name, _ in bars)
    unit = span / max(1, *(ratio for _, ratio in bars))
    width, bottom = left + span + 60, top + pitch * len(bars)
    title = f"The best peer's time over {OURS}'s, on the {results['machine']['gpu']}"
    shapes = [
        f'<rect width="{width}" height="{bottom + 26}" fill="white"/>',
        f'<text x="12" y="24" font-size="14" font-weight="bold">{escape(title)}</text>',
        f'<path d="M{left + unit:.1f} {top - 4}V{bottom + 2}" stroke="#555" stroke-dasharray="3"/>',
        f'<text x="{left + unit:.1f}" y="{bottom + 16}" text-anchor="middle">as fast</text>',
    ]
    for place, (name, ratio) in enumerate(bars):
        y, color = top + pitch * place, "#2f6fb3" if ratio >= 1 else "#d9772b"
        shapes += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * unit:.1f}" height="17" fill="{color}"/>',
            f'<text x="{left + max(ratio, 1) * unit + 6:.1f}" y="{y + 13}">{ratio:.2f}x</text>',
        ]
    size = f'width="{width}" height="{bottom + 26}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("results", type=Path, metavar="FILE.json", help="the --output of a race")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw a chart")
    parser.add_argument("--suite", help="the suite to draw (default: the first)")
    flags = parser.parse_args()
    try:
        results = json.loads(flags.results.read_text())
        if flags.chart:
            flags.chart.write_text(chart(results, flags.suite or results["rows"][0]["suite"]))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(markdown(results))


if __name__ == "__main__":
    main()
