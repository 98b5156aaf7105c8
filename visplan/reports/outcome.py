"""A folder of results, arranged as both the table and the page show it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from visplan.common.files import read_json
from visplan.evaluation.results import MANIFEST, SUMMARY
from visplan.evaluation.summary import CELL

Scores = dict[str, Any]

_FEW_PUZZLES = 100


@dataclass(frozen=True)
class Grid:
    """One task and question, by shape and size."""

    title: str
    total: Scores
    shapes: dict[str, Scores]
    sizes: list[int]
    cells: dict[tuple[str, int], Scores]


@dataclass(frozen=True)
class Outcome:
    folder: Path
    manifest: dict[str, Any]
    summary: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(folder, read_json(folder / MANIFEST), read_json(folder / SUMMARY))

    @property
    def headline_names(self) -> list[str]:
        return list(dict.fromkeys(["pass@1", f"pass@{self.summary['k']}"]))

    def grids(self) -> list[Grid]:
        trained = {_place(cell) for cell in self.manifest["model"].get("trained_on", [])}
        grids = []
        for total in self.summary["by_task"]:
            kind = total["task"], total["question"]
            shapes, cells = (
                [row for row in self.summary[name] if (row["task"], row["question"]) == kind]
                for name in ("by_shape", "by_cell")
            )
            grids.append(
                Grid(
                    title=f"{total['task']} ({total['question']})",
                    total=total,
                    shapes={row["shape"]: row for row in shapes},
                    sizes=sorted({row["size"] for row in cells}),
                    cells={
                        (row["shape"], row["size"]): row | {"trained": _place(row) in trained}
                        for row in cells
                    },
                )
            )
        return grids

    def caveats(self) -> list[str]:
        """What a reader must know before quoting the numbers."""
        summary, lines = self.summary, []
        if summary["errors"]:
            lines.append(
                f"{summary['errors']} of {summary['attempts']} attempts failed to run, so PASS@k "
                "is known only within bounds. Their records' `detail` says why; the same command "
                "retries them."
            )
        if unanswered := summary.get("unanswered"):
            total = unanswered + summary["puzzles"]
            lines.append(f"{unanswered} of {total} puzzles have no answer, and are left out.")
        if unknown := summary.get("unknown_ids"):
            listed = ", ".join(unknown[:5]) + (", …" if len(unknown) > 5 else "")
            lines.append(f"Left out, because the data lacks their ids ({len(unknown)}): {listed}")
        if summary["puzzles"] < _FEW_PUZZLES:
            lines.append(f"With fewer than {_FEW_PUZZLES} puzzles, mind the interval.")
        return lines


def _place(cell: Scores) -> tuple[Any, ...]:
    return tuple(cell[field] for field in CELL)


def percent(scores: Scores, name: str, digits: int = 1) -> str:
    """The score, or its bounds while attempts are missing."""
    values = scores["bounds"][name] if scores[name] is None else [scores[name]]
    return "–".join(_rounded(value, digits) for value in values)


def _rounded(share: float, digits: int) -> str:
    # 100 and 0 must mean all and none.
    text = f"{100 * share:.{digits}f}"
    return _rounded(share, digits + 1) if 0 < share < 1 and float(text) in (0, 100) else text


def with_interval(scores: Scores, name: str) -> str:
    if scores[name] is None:
        return f"{percent(scores, name)}% (bounds: some attempts failed to run)"
    low, high = scores["intervals"][name]
    return f"{percent(scores, name)}% (95% interval {100 * low:.1f}–{100 * high:.1f})"
