"""Where the examples are, and arguments for the sliding-window one."""

from pathlib import Path

import torch

from .formulas import noise

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SLIDING_WINDOW = EXAMPLES / "sliding_window.mlir"


def sliding_window_arguments(device="cpu"):
    k, v = noise(2, 2, 1024, 64)
    return [x.to(device) for x in (noise(2, 4, 64), k, v, torch.tensor([40, 900], dtype=torch.int32))]
