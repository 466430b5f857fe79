"""Graph rewrites, up to `rock.attention`."""

from .detect_flash_decoding import RockDetectFlashDecoding
from .migraphx_to_tosa import MigraphxToTosa
from .tosa_to_rock import TosaToRock

__all__ = ["MigraphxToTosa", "RockDetectFlashDecoding", "TosaToRock"]
