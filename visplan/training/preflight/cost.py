"""What one run or several will cost, and the lines in which a dry run says so."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from rich import filesize

from visplan.common.console import duration


@dataclass
class Cost:
    steps: int = 0
    training_samples: int = 0
    attempts: Counter[str] = field(default_factory=Counter)  # by what they are for
    seconds: dict[str, float] = field(default_factory=dict)  # of wall time, by what they are for
    gpu_hours: float = 0
    kept_bytes: float = 0
    temporary_bytes: float = 0  # on top of those, while it runs
    # Each has the source of a speed, its unit, and how many of those one process does in a second.
    speeds: list[tuple[str, str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def total(cls, costs: Iterable["Cost"], at_once: int) -> Self:
        """Returns the sum of runs of which up to `at_once` have temporary files at one time."""
        total, temporary = cls(), []
        for cost in costs:
            total.steps += cost.steps
            total.training_samples += cost.training_samples
            total.attempts += cost.attempts
            for name, seconds in cost.seconds.items():
                total.add_time(name, seconds)
            total.gpu_hours += cost.gpu_hours
            total.kept_bytes += cost.kept_bytes
            total.speeds += cost.speeds
            total.notes += cost.notes
            temporary.append(cost.temporary_bytes)
        total.temporary_bytes = sum(sorted(temporary, reverse=True)[:at_once])
        return total

    @property
    def samples_to_draw(self) -> int:
        return self.attempts.total()

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def disk_bytes(self) -> float:
        return self.kept_bytes + self.temporary_bytes

    def add_time(self, name: str, seconds: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0) + seconds

    def describe_work(self) -> list[str]:
        drawn = f"Samples to draw: {self.samples_to_draw:,}"
        if self.samples_to_draw:
            drawn += f" ({_listed({name: f'{n:,}' for name, n in self.attempts.items() if n})})"
        lines = [f"Steps: {self.steps:,}, on {self.training_samples:,} training samples", drawn]

        rates: dict[tuple[str, str], list[float]] = defaultdict(list)
        for source, unit, rate in self.speeds:
            rates[source, unit].append(rate)
        for (source, unit), found in rates.items():
            ends = dict.fromkeys(map(rounded, (min(found), max(found))))
            lines.append(f"Speed of one process: {' to '.join(ends)} {unit} a second, {source}")
        return lines

    def describe_time(self) -> str:
        """Returns the total, and those of its parts that are more than a hundredth of it."""
        least = self.total_seconds / 100
        parts = {name: duration(each) for name, each in self.seconds.items() if each > least}
        if not parts:
            return "none"
        return f"about {duration(self.total_seconds)} ({_listed(parts)})"

    def describe_resources(self) -> list[str]:
        gpu_hours = f"GPU-hours: {rounded(self.gpu_hours)}"
        if self.total_seconds and not self.gpu_hours:
            gpu_hours += ", as it runs on the CPU"
        disk = f"Disk: {size_text(self.disk_bytes)}"
        if self.temporary_bytes:
            disk += f" at its peak, of which {size_text(self.kept_bytes)} stays"
        return [gpu_hours, disk, *dict.fromkeys(self.notes)]


def rounded(number: float) -> str:
    """Returns two or three figures, without an exponent."""
    if number >= 10:
        return f"{number:,.0f}"
    return f"{float(f'{number:.2g}'):.10f}".rstrip("0").rstrip(".")


def size_text(count: float) -> str:
    return filesize.decimal(round(count))


def _listed(parts: Mapping[str, str]) -> str:
    return ", ".join(f"{amount} for {name}" for name, amount in parts.items())
