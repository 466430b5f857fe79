"""Limits on input, set well above real models. docs/input.md states them."""

MAX_FILE_BYTES = 4 << 30

# Regions, attributes, types and parentheses inside one another. The parser recurses on them.
MAX_NESTING_DEPTH = 50

# The depth of an attribute with its aliases written out, or of an affine expression's tree.
MAX_EXPANDED_DEPTH = 128

# The text that the aliases within one alias stand for. Each can double the one before it.
MAX_EXPANDED_CHARACTERS = 16 << 20

MAX_INTEGER_BITS = 128

MAX_RANK = 32

# Keeps byte counts within 64 bits, even those of a splat that is never stored.
MAX_ELEMENTS = 1 << 56
