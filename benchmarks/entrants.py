"""Who takes part in a race: attnc, the peers, and files given with `--entrant`.

An entrant is a function `entrant(case, inputs)`, of a `cases.Case` and an `inputs.Inputs`. It returns a call
for each (q, k, v) in `inputs.sets`. A call takes no arguments, can be captured in a CUDA graph, and gives the
result as [batch, position, head, dimension]. Only the calls are timed. For a case that it does not support,
an entrant raises NotImplementedError. A file defines the function under that very name:

    def entrant(case, inputs):
        if case.pattern != "cache":
            raise NotImplementedError("decode only")
        return [functools.partial(my_kernel, q, k, v, inputs.extras["last"]) for q, k, v in inputs.sets]
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import attnc

from .cases import Case
from .graphs import graph_of
from .inputs import Inputs
from .peers import PEERS, Calls
from .report import OURS
from .ways import WAYS, graph_calls


@dataclass(frozen=True)
class Roster:
    """Finds entrants by name, in whichever process needs them."""

    graphs: Path | None = None
    files: tuple[Path, ...] = ()

    def __getitem__(self, name: str) -> Callable[[Case, Inputs], Calls]:
        for path in self.files:
            if path.stem == name:
                sys.path.insert(0, str(path.resolve().parent))
                return importlib.import_module(name).entrant
        return self._attnc if name == OURS else (PEERS | WAYS)[name]

    def _attnc(self, case: Case, inputs: Inputs) -> Calls:
        compiled = attnc.compile(graph_of(case, inputs.extras, self.graphs))
        if compiled.kernels != 1:
            raise RuntimeError(f"the graph became {compiled.kernels} kernels, not one")
        return graph_calls(compiled, case, inputs)
