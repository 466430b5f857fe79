"""The base of the ops that other tools export, and its checks of element types."""

from collections.abc import Mapping
from typing import ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from .constants import FLOAT8, numpy_dtype
from .shapes import Shape, check_shape, shape_of
from .types import element_of

# Classes of element types, as NumPy's `dtype.kind` letters.
FLOAT, INTEGER, BOOLEAN = "f", "iu", "b"
NUMBER = FLOAT + INTEGER
ANY = NUMBER + BOOLEAN
_CLASS_NAMES = {FLOAT: "float", INTEGER: "integer", BOOLEAN: "i1", INTEGER + BOOLEAN: "integer"}


def check_same_elements(*values: SSAValue) -> None:
    first, *others = map(element_of, values)
    for other in others:
        if other is not first and other != first:
            raise VerifyException(f"element types differ: {first} and {other}")


def check_class(what: str, value: SSAValue, kinds: str) -> None:
    if element_of(value) == FLOAT8 and kinds != ANY:
        raise VerifyException(f"{what} must be cast from {FLOAT8} first: nothing computes in that type")
    if numpy_dtype(element_of(value)).kind not in kinds:
        expected = _CLASS_NAMES.get(kinds, "integer or float")
        raise VerifyException(f"{what} must have {expected} elements, not {element_of(value)}")


class GraphOp(IRDLOperation):
    """A pure op that keeps whatever unknown entries its exporter gave it, as attributes."""

    traits = traits_def(Pure())

    ELEMENTS: ClassVar[str] = ANY
    """The element types that the op computes on."""

    def __post_init__(self) -> None:
        # The custom forms have one dictionary for both, and vendors add properties: the names decide.
        declared = self.get_irdl_definition().properties
        entries = self.properties | self.attributes
        self.properties = {key: value for key, value in entries.items() if key in declared}
        self.attributes = {key: value for key, value in entries.items() if key not in declared}
        super().__post_init__()

    def check_result(self, shape: Shape, like: SSAValue | None = None) -> None:
        """The result must have `shape`, and the element type of `like`."""
        check_shape("the result", shape_of(self.results[0]), shape)
        if like is not None:
            check_class("the input", like, self.ELEMENTS)
            check_same_elements(like, self.results[0])


def declared_ops(*namespaces: Mapping[str, object]) -> list[type[Operation]]:
    """The ops that some modules declare. A family's base has no name of its own, and is left out."""
    members = (member for namespace in namespaces for member in namespace.values())
    ops = (op for op in members if isinstance(op, type) and issubclass(op, GraphOp) and "name" in vars(op))
    return list(dict.fromkeys(ops))
