"""`torch.compile(model, backend="attnc")`: attention goes to attnc, and all else to Inductor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.decomposition import select_decomp_table
from torch.fx import Graph, GraphModule

from ..passes import TosaToRock
from .aten_rules import aten
from .native_layers import native_decompositions, return_none_for_unwanted_weights
from .python_floats import float_inputs
from .rewrite import rewrite
from .sdpa import Refusals, keeping_sdpa_whole

_HOOK = "joint_custom_pre_pass"
"""Inductor's first pass on the ATen graph: before its own attention patterns and its padding of matmuls."""
_GRAPH_SHAPING_FOLDERS = ("analysis", "dialects", "frontends", "lowering", "passes", "reference")


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`mode` and `options` are Inductor's, but for the option `mask_threshold`."""
    settings = {**list_mode_options(mode or "default")}
    settings |= {name.replace("-", "_"): value for name, value in (options or {}).items()}
    threshold = settings.pop("mask_threshold", None)
    if threshold is not None and not (isinstance(threshold, Real) and float(threshold) < 0):
        raise ValueError(f"mask_threshold must be negative, not {threshold!r}")
    matcher = TosaToRock(None if threshold is None else float(threshold))
    settings[_HOOK] = _FuseAttention(
        matcher,
        float_inputs(module),
        settings.get(_HOOK, getattr(config, _HOOK)),
    )
    with config.patch(settings), tracing(module, Refusals()) as decompositions:
        compiled: Any = compile_fx(
            module, example_inputs, config_patches=settings, decompositions=decompositions
        )
    return compiled


def _reset() -> None:
    """`torch.compiler.reset()` calls this, as it does for Inductor itself."""
    if torch.cuda.is_initialized():
        from torch._inductor.cudagraph_trees import reset_cudagraph_trees

        reset_cudagraph_trees()


vars(compile_graph)["reset"] = _reset


class _Decompositions(dict[Any, Callable[..., Any]]):
    def __init__(self, refusals: Refusals | None = None):
        super().__init__(select_decomp_table() | native_decompositions(refusals or Refusals()))
        # Inductor may turn the products of a single query into sums, which are no matmuls to the matcher.
        for overload in aten.bmm.overloads():
            self.pop(getattr(aten.bmm, overload), None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Inductor pickles the table into its cache keys, and turns the caches off if that fails."""
        return _Decompositions, ()


@contextmanager
def tracing(module: GraphModule, refusals: Refusals) -> Iterator[dict[Any, Callable[..., Any]]]:
    """While Dynamo's graph is traced to ATen ops. Gives the decompositions for that."""
    return_none_for_unwanted_weights(module)
    with keeping_sdpa_whole(refusals):
        yield _Decompositions(refusals)


class _FuseAttention(CustomGraphPass):
    """`others` is what the user had put in the same hook: None, a pass or a list of passes."""

    def __init__(self, matcher: TosaToRock, floats: dict[int, str], others: Any):
        self._matcher, self._floats = matcher, floats
        self._others = list(others) if isinstance(others, list | tuple) else [others] if others else []

    def __call__(self, graph: Graph) -> None:
        has_backward = any("tangents" in str(node.target) for node in graph.find_nodes(op="placeholder"))
        rewrite(graph, self._matcher, has_backward, self._floats)
        for other in self._others:
            other(graph)

    def uuid(self) -> Any:
        """Part of the keys of Inductor's and AOTAutograd's caches. None turns them off."""
        others = [x.uuid() if isinstance(x, CustomGraphPass) else None for x in self._others]
        return None if None in others else (_source_hash(), self._matcher.mask_threshold, *others)


@functools.cache
def _source_hash() -> bytes:
    root = Path(__file__).parents[1]
    paths = [path for folder in _GRAPH_SHAPING_FOLDERS for path in sorted((root / folder).glob("*.py"))]
    return get_hash_for_files(tuple(map(str, paths)))
