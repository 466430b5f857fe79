"""What the ops mean, in NumPy: the oracle for every test, and the constant folder.

It shares no logic with the compiler, so that the two cannot be wrong together. Arrays have the dtype
of their element type, but bf16 and f8 are held in f32. A scalar has rank 0, and a `!tosa.shape` rank 1.
"""

from .function import run
from .interpreter import can_evaluate, evaluate

__all__ = ["can_evaluate", "evaluate", "run"]
