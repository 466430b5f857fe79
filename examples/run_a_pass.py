"""The passes are plain xDSL passes. This runs one, and looks at the op that it made. It needs no torch."""

from pathlib import Path

import attnc
from attnc.dialects import rock

module = attnc.load(Path(__file__).with_name("sliding_window.mlir"))
attnc.passes.TosaToRock().apply(attnc.context(), module)
print(attnc.to_text(module))

for op in module.walk():
    if isinstance(op, rock.AttentionOp) and op.slidingWindowSize is not None:
        print(f"found a sliding window of {op.slidingWindowSize.value.data + 1} keys")
