"""`#rock.schedule`: how one attention op is cut into programs and tiles."""

from dataclasses import dataclass, fields

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from .types import require


@dataclass(frozen=True)
class Schedule:
    rows: int
    """Rows per tile. A row is one query position of one of the heads that share a K/V head."""
    keys: int
    """Keys per tile."""
    warps: int = 4
    stages: int = 2
    """Key tiles in flight."""
    splits: int = 1
    """The most programs that may share the live keys of one row tile."""
    wave: int = 1
    """Keys are split only until the launch has this many programs."""
    interleave: int = 1
    """How many K/V heads are worked on side by side. Their keys should fit in the L2 cache."""
    descriptors: int = 0
    """1 if K and V are loaded by the tensor copy engine (TMA)."""
    balanced: int = 0
    """If not 0, the `wave` programs are dealt to the sequences in proportion to their live keys.

    Where the number of groups is known only at run time, it may be at most this, and 1 means 0.
    """
    band: int = 0
    """If not 0, all keys of a row tile are taken in one step, and a program does this many row tiles."""
    consumers: int = 0
    """If not 0, the warp-specialised Hopper schedule: this many warpgroups of 64 rows, in `wave` programs."""
    writes_first: int = 0
    """1 if appended keys are written by a launch of their own, as they always are with `consumers`."""

    @property
    def appends_separately(self) -> bool:
        return bool(self.writes_first or self.consumers)


@irdl_attr_definition
class ScheduleAttr(Data[Schedule]):
    name = "rock.schedule"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Schedule:
        def entry() -> tuple[str, int]:
            name = parser.parse_identifier()
            parser.parse_punctuation("=")
            return name, parser.parse_integer(allow_boolean=False, allow_negative=False)

        entries = dict(parser.parse_comma_separated_list(parser.Delimiter.ANGLE, entry))
        names = [field.name for field in fields(Schedule)]
        if not {"rows", "keys"} <= entries.keys() <= set(names):
            parser.raise_error(f"a schedule needs rows and keys, and may have {', '.join(names[2:])}")
        return Schedule(**entries)

    def print_parameter(self, printer: Printer) -> None:
        values = ((field, getattr(self.data, field.name)) for field in fields(Schedule))
        entries = (f"{field.name} = {value}" for field, value in values if value != field.default)
        printer.print_string(f"<{', '.join(entries)}>")

    def verify(self) -> None:
        schedule = self.data
        sizes = (16, 32, 64, 128, 256)
        if schedule.consumers:
            require(
                schedule.consumers <= 3 and schedule.rows == 64 * schedule.consumers,
                "there can be 1 to 3 consumers, with 64 rows each",
            )
        require(
            (schedule.consumers or schedule.rows in sizes) and schedule.keys in sizes,
            f"rows and keys must be one of {sizes}",
        )
        kinds = (schedule.splits > 1, schedule.band, schedule.consumers)
        require(sum(map(bool, kinds)) <= 1, "splits, band and consumers exclude each other")
        require(schedule.warps in (1, 2, 4, 8, 16), "warps must be a power of two up to 16")
        require(1 <= schedule.splits <= 256, "splits must be 1 to 256")
        require(
            min(schedule.stages, schedule.wave, schedule.interleave) >= 1,
            "stages, wave and interleave must be positive",
        )
