"""A graph whose length is `?` is compiled once, and then takes any length."""

from pathlib import Path

import attnc
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
prefill = attnc.compile(Path(__file__).with_name("dynamic_length.mlir"))

for length in (5, 130, 333):
    q, k, v = torch.randn(3, 4, length, 64, dtype=torch.float16, device=device)
    out = prefill(q, k, v)

    window = torch.ones(length, length, dtype=torch.bool, device=device).tril().triu(-127)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), window)
    torch.testing.assert_close(out.float(), expected, atol=2e-3, rtol=2e-3)
    print(f"length {length} matches PyTorch")
