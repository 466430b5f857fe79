"""The machines that kernels are scheduled for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from xdsl.ir import Operation

from ..dialects.diagnostics import error_at


@dataclass(frozen=True)
class Target:
    name: str
    multiprocessors: int
    """On AMD: compute units, or on RDNA the pairs of them that share LDS, as HIP counts."""
    shared_memory: int
    """Bytes that one program may use. AMD calls it LDS."""
    cache: int
    """Bytes of L2."""
    matrix_instruction: str = ""
    """What its name starts with in the assembly."""
    float8: Literal["OCP", "FNUZ"] | None = None
    """The 8-bit floats that the hardware converts. f8E4M3FN is OCP's."""
    capability: int = 0
    """NVIDIA's compute capability; 0 for all others."""
    lanes: int = 32
    """Threads in a warp, which AMD calls a wave."""
    operand_copies: int = 1
    """How many lanes hold each element of a matrix instruction's operands."""
    loads_into_lds: bool = False
    """Whether Triton's AMD back end may load tiles past the registers, so that each stage has a buffer."""
    flushes_denormals: bool = False
    """Whether the matrix units take an f16 below 2^-14 for 0."""
    for_hip: bool = False
    """Whether kernels will be emitted as HIP C++, which is the same for both vendors."""

    @property
    def interpreted(self) -> bool:
        return self.name == "cpu"

    @property
    def is_nvidia(self) -> bool:
        """Only then may a kernel hold PTX, or be shaped for what Triton makes of it there."""
        return self.capability > 0 and not self.for_hip

    @property
    def has_fast_tanh(self) -> bool:
        return self.is_nvidia or self.for_hip

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")

    @property
    def binary_format(self) -> str:
        return "hsaco" if self.is_amd else "cubin"

    @property
    def has_float8(self) -> bool:
        """HIP C++ converts f8 in software."""
        return self.float8 == "OCP" or self.for_hip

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
        Target("sm_80", 108, 163 * _KIB, 40 * _MIB, "HMMA", capability=80),
        Target("sm_86", 84, 99 * _KIB, 6 * _MIB, "HMMA", capability=86),
        Target("sm_89", 128, 99 * _KIB, 48 * _MIB, "HMMA", "OCP", capability=89),
        Target("sm_90", 132, 227 * _KIB, 50 * _MIB, "HGMMA", "OCP", capability=90),
        # gfx942 and gfx950 have an L2 on each of eight dies, and a head's programs are dealt to all of them.
        Target("gfx90a", 104, 64 * _KIB, 8 * _MIB, "v_mfma", lanes=64, flushes_denormals=True),
        Target("gfx942", 304, 64 * _KIB, 4 * _MIB, "v_mfma", "FNUZ", lanes=64),
        Target("gfx950", 256, 160 * _KIB, 4 * _MIB, "v_mfma", "OCP", lanes=64, loads_into_lds=True),
        Target("gfx1100", 48, 64 * _KIB, 6 * _MIB, "v_wmma", operand_copies=2),
        Target("gfx1201", 32, 64 * _KIB, 8 * _MIB, "v_wmma", "OCP"),
        # The interpreter pays per op, not per element, so it wants large tiles and few programs.
        Target("cpu", 8, 2**40, 2**40, float8="OCP"),
    )
}


def target_named(name: str, asked_by: Operation) -> Target:
    if name not in TARGETS:
        raise error_at(asked_by, f"unknown arch '{name}': choose from {', '.join(TARGETS)}")
    return TARGETS[name]
