"""Index maps, scalar expressions and ranges. Nothing here changes IR."""

from . import expr as expr  # first, because it and the modules of its operators import each other
