"""The work on the GPU. It runs in worker processes, since a kernel that faults ruins its whole process."""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
from typing import Any

import torch

from .cases import Case
from .entrants import Roster
from .inputs import LARGEST_ERROR, Checker, Inputs, draw
from .timers import DeviceTimer, Timer, ceilings, host_timer, in_turns
from .ways import FLOAT8

_PASSES_OVER_L2 = 4
_MOST_SETS = 512


class DeviceLostError(Exception):
    """Its arguments are the entrant that left the GPU unusable for this process, and what it raised."""


def describe_machine() -> dict[str, Any]:
    operations, bytes = ceilings()
    return {
        "gpu": torch.cuda.get_device_name(),
        "versions": {name: importlib.metadata.version(name) for name in ("torch", "triton")},
        "operations_per_us": operations,
        "bytes_per_us": bytes,
    }


def warm_up(roster: Roster, case: Case, name: str) -> None:
    """Fills the entrant's caches on disk. A failure will show again in the race, and be reported there."""
    with contextlib.suppress(Exception):
        roster[name](case, draw(case, case.extras("cuda"), 1, "cuda"))[0]()
        torch.cuda.synchronize()
    torch.cuda.empty_cache()


def run_heat(roster: Roster, case: Case, names: list[str], rounds: int, on_host: bool) -> dict[str, Any]:
    """Times the entrants whose result is right. `notes` says why each of the others has no time."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    extras = case.extras("cuda")
    operations, bytes = case.cost(extras, "cuda")
    sets = _PASSES_OVER_L2 * torch.cuda.get_device_properties(0).L2_cache_size // bytes + 1
    inputs = draw(case, extras, 1 if on_host else min(sets, _MOST_SETS), "cuda")
    checker, timers, notes = Checker(case, inputs), {}, {}
    for name in names:
        try:
            timers[name] = _checked_timer(roster, name, case, inputs, checker, on_host)
        except (NotImplementedError, ModuleNotFoundError) as reason:
            notes[name] = f"unsupported: {_brief(reason)}"
        except Exception as failure:
            notes[name] = f"failed: {type(failure).__name__}: {_brief(failure)}"
            try:
                torch.ones(1, device="cuda").item()
            except Exception:
                raise DeviceLostError(name, notes[name]) from None
    return {"operations": operations, "bytes": bytes, "times": in_turns(timers, rounds), "notes": notes}


def _checked_timer(
    roster: Roster, name: str, case: Case, inputs: Inputs, checker: Checker, on_host: bool
) -> Timer:
    def check(out: torch.Tensor) -> None:
        if (
            not (error := checker.error(out))
            <= LARGEST_ERROR[torch.float8_e4m3fn if name == FLOAT8 else out.dtype]
        ):
            raise ValueError(f"the result is wrong, with a relative error of {error:.2g}")

    calls = roster[name](case, inputs)
    check(calls[0]())
    if on_host:
        return host_timer(calls)
    timer = DeviceTimer(calls)
    check(timer.replay_afresh())
    return timer


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:400]
