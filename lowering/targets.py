"""The machines that kernels are scheduled for."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation

from ..dialects.diagnostics import error_at


@dataclass(frozen=True)
class Target:
    name: str
    multiprocessors: int
    shared_memory: int
    """Bytes that one program may use."""
    cache: int
    """Bytes of L2."""
    capability: int = 0
    """NVIDIA's compute capability; 0 for Triton's interpreter."""

    @property
    def interpreted(self) -> bool:
        return self.capability == 0

    @property
    def has_float8(self) -> bool:
        return self.interpreted or self.capability >= 89

    @property
    def has_copy_engine(self) -> bool:
        return self.capability >= 90

    @property
    def has_dependent_launch(self) -> bool:
        return self.capability >= 90


_KIB, _MIB = 2**10, 2**20

TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", 108, 163 * _KIB, 40 * _MIB, 80),
        Target("sm_86", 84, 99 * _KIB, 6 * _MIB, 86),
        Target("sm_89", 128, 99 * _KIB, 48 * _MIB, 89),
        Target("sm_90", 132, 227 * _KIB, 50 * _MIB, 90),
        # The interpreter pays per op, not per element, so it wants large tiles and few programs.
        Target("cpu", 8, 2**40, 2**40),
    )
}


def target_named(name: str, asked_by: Operation) -> Target:
    if name not in TARGETS:
        raise error_at(asked_by, f"unknown arch '{name}': choose from {', '.join(TARGETS)}")
    return TARGETS[name]
