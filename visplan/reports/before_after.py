"""What tuning gained and what it cost: a run's model beside its base, on each of its test sets."""

from pathlib import Path

from visplan.evaluation.results import SUMMARY, Results
from visplan.evaluation.run_files import BASE_EVAL, EVAL, places_of_tests, run_of_results
from visplan.reports import text
from visplan.reports.brief import read_brief
from visplan.reports.differences import differences
from visplan.reports.layout import Row
from visplan.reports.table import Table

CAPTION = (
    "PASS@1 in %, before and after this run, with 95% intervals. Both models answered the same "
    "puzzles, so the change is a paired difference."
)


def before_and_after(results: Results) -> Table | None:
    """Returns the table of the run that these results tested, if it has anything to compare."""
    run = run_of_results(results.folder)
    if run is None or results.folder.name != EVAL:
        return None
    places = {
        name: place
        for name, place in places_of_tests(run).items()
        if (place / EVAL / SUMMARY).exists()
    }
    has_base = any((place / BASE_EVAL / SUMMARY).exists() for place in places.values())
    if not has_base and len(places) < 2:
        return None
    rows = []
    for name, place in places.items():
        is_at_hand = place / EVAL == results.folder.resolve()
        tuned = results if is_at_hand else Results.read(place / EVAL, read_brief)
        base = _finished(place / BASE_EVAL)
        bases = base.by_task() if base else {}
        for task, own in tuned.by_task().items():
            rows.append(_row(f"{name} ({task})" if own.task else name, bases.get(task), own))
    return Table.of(rows)


def _finished(folder: Path) -> Results | None:
    return Results.read(folder, read_brief) if (folder / SUMMARY).exists() else None


def _row(name: str, base: Results | None, tuned: Results) -> Row:
    row: Row = {"Test set": name, "Puzzles": text.puzzle_count(tuned.summary)}
    if tuned.summary["sources"] < tuned.summary["puzzles"]:
        row["Sources"] = tuned.summary["sources"]
    row["Chance"] = text.chance(tuned.summary, "pass@1")
    if base:
        row["Base"] = _score(base)
    row["Tuned"] = _score(tuned)
    notes = _notes("Tuned", tuned)
    if base:
        notes = _notes("Base", base) + notes
        # There is no difference while either has only bounds, or if their data differs.
        for paired in differences({"tuned": tuned, "base": base}):
            change, low, high = (paired[key] for key in ("PASS@1 difference", "Low", "High"))
            row["Change"] = f"{change:+.1f} ({low:+.1f} to {high:+.1f})"
    if notes:
        row["Notes"] = " ".join(notes)
    return row


def _score(results: Results) -> str:
    interval = text.interval(results.summary, "pass@1") or "bounds"
    return f"{text.percent(results.summary, 'pass@1')} ({interval})"


def _notes(model: str, results: Results) -> list[str]:
    """Returns what would make a score misleading if it stood alone."""
    notes = results.contamination_warnings()
    notes += [f"{caveat}." for caveat in results.summary["caveats"]]
    if results.verifier_warnings():
        notes.append("Another verifier version gave this score.")
    return [f"{model}: {note}" for note in notes]
