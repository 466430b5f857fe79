"""Compiles a graph with `attnc.compile`, and calls it on torch tensors."""

from pathlib import Path

import attnc
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
decode = attnc.compile(Path(__file__).with_name("sliding_window.mlir"))

q = torch.randn(2, 4, 64, dtype=torch.float16, device=device)
k, v = torch.randn(2, 2, 1024, 64, dtype=torch.float16, device=device)
positions = [40, 900]
out = decode(q, k, v, torch.tensor(positions, dtype=torch.int32, device=device))

for sequence, last in enumerate(positions):
    window = slice(max(0, last - 127), last + 1)
    scores = q[sequence].float() @ k[sequence, window].float().T / 8
    expected = scores.softmax(-1) @ v[sequence, window].float()
    torch.testing.assert_close(out[sequence].float(), expected, atol=2e-3, rtol=2e-3)
    print(f"sequence {sequence} attends to keys {window.start}..{last}")
