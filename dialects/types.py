"""Shorthands for the types of values that may be tensors or scalars."""

from typing import cast

from xdsl.dialects.builtin import ContainerType, ShapedType
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.exceptions import VerifyException


def shape_of(value: SSAValue) -> tuple[int, ...]:
    return value.type.get_shape() if isinstance(value.type, ShapedType) else ()


def element_of(value: SSAValue) -> Attribute:
    if isinstance(value.type, ContainerType):
        return cast(ContainerType[Attribute], value.type).get_element_type()
    return value.type


def require(condition: object, message: str) -> None:
    """One rule of a verifier."""
    if not condition:
        raise VerifyException(message)
