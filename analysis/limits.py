"""Limits on the work of the analysis. What lies past one is computed by the graph's own ops, and loaded.

docs/matching.md states them.
"""

# Elementwise ops in a row. The tracer recurses on them.
MAX_CHAIN = 96

# Elementwise ops in one expression: this many on the scores, and as many again beside them.
MAX_EXPANSIONS = 2000

# An expression written out as a tree. A mask or bias gets less, so that it leaves room for the scores.
MAX_SCORE_SIZE, MAX_SCORE_DEPTH = 10_000, 128
MAX_SIDE_SIZE, MAX_SIDE_DEPTH = 1000, 64

# A region of a fused op with its inputs traced, each of which may be as large as a mask. More is an error.
MAX_REGION_SIZE, MAX_REGION_DEPTH = MAX_SCORE_SIZE * MAX_SIDE_SIZE, 2 * MAX_SCORE_DEPTH

# An index or a run-time extent written out as a tree, and the bits of an extent's range.
MAX_INDEX_SIZE = 200
MAX_EXTENT_BITS = 1024

# A comparison that is solved for the key.
MAX_BOUND_SIZE = 200

# Over all constant ops of one function.
MAX_FOLDED_ELEMENTS = 2**26
