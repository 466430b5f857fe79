"""An op's two places: its position in the parsed text, and the `loc(...)` that the text gave it.

Both are held in `op.location`, so an op that copies another's location inherits both.
"""

from xdsl.dialects.builtin import CallSiteLoc, FileLineColLoc, FusedLoc, LocationAttr, NameLoc, StringAttr
from xdsl.ir import Attribute

_PAIR = StringAttr("attnc.position_and_origin")


def pair(position: FileLineColLoc, written: LocationAttr) -> LocationAttr:
    return FusedLoc((position, written), _PAIR)


def unpair(location: Attribute) -> tuple[Attribute, Attribute | None]:
    """The position, and the written location if there was one."""
    if isinstance(location, FusedLoc) and location.metadata == _PAIR:
        position, written = _parts(location)
        return position, written
    return location, None


def describe(location: Attribute) -> str | None:
    """The innermost `file:line:col` of a location, else its first name, else None."""
    name = None
    pending, seen = [location], set[int]()
    while pending:
        current = pending.pop()
        if isinstance(current, FileLineColLoc):
            return f"{current.filename.data}:{current.line.data}:{current.column.data}"
        if isinstance(current, NameLoc):
            name = name or current.desc.data
        if id(current) not in seen:  # aliases share their parts
            seen.add(id(current))
            pending.extend(reversed(_parts(current)))
    return name


def _parts(location: Attribute) -> tuple[Attribute, ...]:
    match location:
        case NameLoc():
            return (location.location,)
        case CallSiteLoc():
            return location.callee, location.caller
        case FusedLoc():
            return tuple(location.locations)  # pyright: ignore[reportArgumentType]
        case _:
            return ()
