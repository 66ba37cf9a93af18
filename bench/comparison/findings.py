"""What a section found: figures, and ratios beside their targets."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import floor, log10
from statistics import median

from .contenders import Run


@dataclass(frozen=True)
class Verdict:
    measure: str
    value: float
    target: float
    at_least: bool
    unit: str = "×"

    @property
    def attainment(self) -> float:
        """1 at the target, and more where it is beaten."""
        return self.value / self.target if self.at_least else self.target / self.value


@dataclass(frozen=True)
class Gain:
    """Operations per server CPU-second against HBase's, of this release and of the old one."""

    label: str
    now: float
    before: float


@dataclass(frozen=True)
class Table:
    title: str
    # The first is the header.
    rows: list[list[str]]


@dataclass
class Findings:
    verdicts: list[Verdict] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    gains: list[Gain] = field(default_factory=list)
    # When and how they were measured.
    conditions: str = ""

    def at_least(self, measure: str, value: float, target: float) -> None:
        self.verdicts.append(Verdict(measure, value, target, at_least=True))

    def at_most(self, measure: str, value: float, target: float, unit: str = "×") -> None:
        self.verdicts.append(Verdict(measure, value, target, at_least=False, unit=unit))

    def table(self, title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.tables.append(Table(title, [list(header), *map(list, rows)]))


Figure = Callable[[Run], float]


def rate(run: Run) -> float:
    return run.rate


def cpu_micros(run: Run) -> float:
    return run.cpu_micros


def p99(run: Run) -> float:
    return run.p99_ms


def p999(run: Run) -> float:
    return run.p999_ms


def ratio(figure: Figure, runs: Sequence[Run], reference: Sequence[Run]) -> float:
    return median(map(figure, runs)) / median(map(figure, reference))


def number(value: float) -> str:
    """Three significant digits."""
    places = 2 - floor(log10(value)) if value > 0 else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


def spread(values: Iterable[float]) -> str:
    """The median, and the least and greatest if there are several."""
    ordered = sorted(values)
    middle = number(median(ordered))
    return middle if len(ordered) == 1 else f"{middle} ({number(ordered[0])}–{number(ordered[-1])})"
