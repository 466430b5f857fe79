"""Python source: safe names and indented lines."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_TAKEN = {
    *keyword.kwlist,
    *dir(builtins),
    "torch",
    "triton",
    "tl",
    "gl",
    "gluon",
    "hopper",
    "base64",
    "functools",
    "math",
}


class Names:
    """Hands out identifiers. A hint may be any text of the user's."""

    def __init__(self, reserved: Iterable[str] = ()):
        self.used = _TAKEN | set(reserved)
        self._counts: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", hint).strip("_")[:40]
        name = stem = stem if stem[:1].isalpha() else f"x{stem}"
        while name in self.used:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self.used.add(name)
        return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names that are handed out inside are free again afterwards."""
        outer = set(self.used), self._counts.copy()
        yield
        self.used, self._counts = outer


class Lines:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._indent = ""

    def add(self, line: str = "") -> None:
        self.lines.append(self._indent + line if line else "")

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.add(header)
        count, self._indent = len(self.lines), self._indent + "    "
        yield
        if len(self.lines) == count:
            self.add("pass")
        self._indent = self._indent[:-4]

    def call(self, head: str, arguments: list[str], tail: str = "") -> None:
        """`head(arguments)tail`, with one argument to a line if it is long."""
        if len(self._indent + (line := f"{head}({', '.join(arguments)}){tail}")) <= 100:
            self.add(line)
            return
        with self.under(f"{head}("):
            for argument in arguments:
                self.add(f"{argument},")
        self.add(f"){tail}")

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"


def tuple_text(entries: Iterable[object]) -> str:
    entries = list(entries)
    return f"({', '.join(map(str, entries))}{',' * (len(entries) == 1)})"


def comment_lines(text: str) -> list[str]:
    """Any text as comments."""
    return [f"# {''.join(c if c.isprintable() else '?' for c in line)}" for line in text.splitlines()]


def by_name(sources: str) -> dict[str, str]:
    """The functions in a text, which two empty lines separate."""
    return {
        source.split("def ")[1].split("(")[0]: source.strip() + "\n" for source in sources.split("\n\n\n")
    }
