"""What a reader must know to use a result's numbers, or to compare several results."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

from visplan.evaluation.caveats import MOST_WITHOUT_ANSWER
from visplan.evaluation.results import Results
from visplan.evaluation.scores import UNREADABLE, Scores
from visplan.evaluation.sources import is_source_unrecorded
from visplan.evaluation.weighting import CELL
from visplan.reports.brief import in_full
from visplan.reports.comparison import ByName, TestSets, content_changes, flattened, is_edited
from visplan.reports.text import puzzle_count

_FEW_PUZZLES = 100
_FEW_SOURCES = 20
_MOST_NAMED = 5
_QUOTED_CHARACTERS = 160


def warnings(results: Results, quotes: int = 3) -> Iterator[str]:
    """Yields what a reader must know to use the numbers, with `quotes` unreadable replies."""
    yield from results.verifier_warnings()
    yield from (f"{each.fact} {each.advice}".rstrip() for each in _warnings(results, quotes))


def shared_warnings(by_name: ByName) -> Iterator[str]:
    """Yields the warnings of several results, each kind once, with the results it is about."""
    if len(by_name) == 1:
        yield from warnings(next(iter(by_name.values())))
        return

    def listed(names: list[str]) -> str:
        others = [name for name in by_name if name not in names]
        if 2 * len(others) >= len(names):
            return ", ".join(names)
        return f"All results but {', '.join(others)}" if others else f"All {len(names)} results"

    older = [name for name, results in by_name.items() if results.verifier_warnings()]
    if older:
        folders = shlex.join(dict.fromkeys(str(by_name[name].folder) for name in older))
        yield (
            f"{listed(older)}: Other verifier versions gave these scores. To score the answers "
            f"again, run `visplan rescore {folders}`."
        )
    kinds: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, results in by_name.items():
        for kind, fact, advice in _warnings(results, quotes=1 if len(by_name) > 3 else 3):
            kinds[kind, advice][fact].append(name)
    for (_, advice), names_by_fact in kinds.items():
        lines = [f"{listed(names)}: {fact}" for fact, names in names_by_fact.items()]
        yield ("\n" if lines[1:] else " ").join([*lines, advice]).rstrip()


class _Warning(NamedTuple):
    kind: str  # warnings of one kind differ only in their figures and lists
    fact: str
    advice: str = ""


def _warnings(results: Results, quotes: int) -> Iterator[_Warning]:
    for line in results.contamination_warnings():
        yield _Warning(re.sub(r"\d+", "", line), line)
    yield from _about_bounds(results)
    yield from _about_replies(results, quotes)
    yield from _about_unused_answers(results.summary)
    yield from _about_the_data(results.summary)
    yield from _about_sources(results)


def _about_bounds(results: Results) -> Iterator[_Warning]:
    """Says why there are only bounds, and how to get a score."""
    summary, is_scored = results.summary, "answers" in results.manifest
    bounded = "so PASS@k is known only within bounds."
    finish = "Finish the command that writes these results."
    if summary["unanswered"]:
        fact = f"{summary['unanswered']} of {puzzle_count(summary)} puzzles have no answer"
        choose = (
            "Add their answers, or score the part that was asked, with --limit, --shape, --size "
            "or --question. An empty answer counts as unsolved."
        )
        yield _Warning("unanswered", f"{fact}, {bounded}", choose if is_scored else finish)
    if summary["missing_attempts"]:
        fact = f"Puzzles lack {summary['missing_attempts']} of their attempts (k = {summary['k']})"
        add = "Add them. An empty answer counts as unsolved."
        yield _Warning("missing", f"{fact}, {bounded}", add if is_scored else finish)
    if summary["errors"]:
        fact = f"{summary['errors']} of {summary['attempts']} attempts failed to run"
        retry = "Their records' `detail` says why; the same command retries them."
        yield _Warning("errors", f"{fact}, {bounded}", retry)
    unsent = summary["failures"].get("error", {}).get("max_cost")
    if unsent:
        yield _Warning("cost", f"--max-cost stopped {unsent} of those.", "Raise it to go on.")


def _about_replies(results: Results, quotes: int) -> Iterator[_Warning]:
    summary = results.summary
    unread = summary["unreadable"] + summary["cut_off"]
    if unread > MOST_WITHOUT_ANSWER * summary["replies"]:
        yield _Warning(
            "unread",
            f"{unread} of {summary['replies']} replies are unreadable or cut off, so the score may "
            "understate the model." + "".join(map(_quoted, islice(_unread(results), quotes))),
        )
    if summary["cut_off"]:
        fact = f"{summary['cut_off']} replies were cut off, and count as unsolved."
        yield _Warning("cut off", fact, "Raise the token limit.")
    if summary["refused"]:
        fact = f"{summary['refused']} of {summary['attempts']} replies were refused"
        yield _Warning("refused", f"{fact}, and count as unsolved.")
    wrong_form = summary["failures"].get("no_answer", {}).get("wrong_form")
    if wrong_form:
        fact = f"{wrong_form} of {summary['attempts']} answers are in the wrong form"
        advice = "Check whether the question asks for a drawing or a text."
        yield _Warning("form", f"{fact}, and count as unsolved.", advice)


def _about_unused_answers(summary: Scores) -> Iterator[_Warning]:
    def listed(names: list[str]) -> str:
        more = ", … (summary.json lists all)" if len(names) > _MOST_NAMED else ""
        return f"({len(names)}): {', '.join(names[:_MOST_NAMED])}{more}"

    if summary.get("unknown_ids"):
        fact = f"Left out, because the data lacks their ids {listed(summary['unknown_ids'])}"
        yield _Warning("unknown ids", fact)
    for cause, names in summary.get("unmatched_files", {}).items():
        yield _Warning(cause, f"Files left out, because they {cause} {listed(names)}")


def _about_the_data(summary: Scores) -> Iterator[_Warning]:
    few = [
        f"{row['task']} ({row['question']}) has {puzzle_count(row)}"
        for row in summary["by_task"]
        if puzzle_count(row) < _FEW_PUZZLES
    ]
    if few:
        fact = f"With fewer than {_FEW_PUZZLES} puzzles, mind the interval: {', '.join(few)}."
        yield _Warning("few", fact)
    leaks = summary.get("leaks")
    if leaks:
        places = (" ".join(str(leak[field]) for field in CELL if field in leak) for leak in leaks)
        yield _Warning(
            "leak",
            "The data has a leak. Without the picture, blind beats chance on: "
            f"{', '.join(places)}.",
            "A model's score there does not show that it can see.",
        )


def _about_sources(results: Results) -> Iterator[_Warning]:
    if any(map(is_source_unrecorded, results.records)):
        fact = "These results do not record their source pictures, so all count as one."
        advice = "For intervals and tests, run `visplan rescore` on their folder."
        yield _Warning("no sources", fact, advice)
        return
    few = [
        f"{row['task']} ({row['question']}) has {row['sources']} for {row['puzzles']} puzzles"
        for row in results.summary["by_task"]
        if row["sources"] < min(_FEW_SOURCES, row["puzzles"])
    ]
    if few:
        fact = f"Few sources leave the interval wide: {', '.join(few)}."
        yield _Warning("sources", fact, "More pictures narrow it, and more puzzles hardly do.")


def _unread(results: Results) -> Iterator[str]:
    """Yields the distinct replies that gave no answer."""
    unsolved = (r for r in results.records if r["reason"] in (*UNREADABLE, "cut_off"))
    seen = set()
    for record in in_full(results, (record for record in unsolved if "text" in record)):
        if record["text"] not in seen:
            seen.add(record["text"])
            yield record["text"]


def _quoted(reply: str) -> str:
    """`repr` escapes the control characters with which a reply could take over a terminal."""
    ellipsis = "…" if len(reply) > _QUOTED_CHARACTERS else ""
    return f"\n  {ellipsis}{reply[-_QUOTED_CHARACTERS:]!r}"


def mixed_verifiers(by_name: ByName) -> Iterator[str]:
    versions = {pair for r in by_name.values() for pair in r.manifest["verifier"].items()}
    counts = Counter(task for task, _ in versions)
    tasks = sorted(task for task, count in counts.items() if count > 1)
    if tasks:
        yield (
            f"These results come from different versions of the {', '.join(tasks)} verifier, so "
            "they are not comparable. Run `visplan rescore FOLDER` on the older ones."
        )


def _edited_data(by_name: ByName) -> Iterator[str]:
    """Names one such pair, because data with the same name and ids looks like the same test."""
    for first, second in combinations(by_name, 2):
        if is_edited(by_name[first], by_name[second]):
            changes = " and ".join(content_changes(by_name[first], by_name[second]))
            yield (
                f"The data of {first} and of {second} has the same ids but other {changes}, so "
                "they are not compared. Evaluate both on the same data."
            )
            return


def comparison_warnings(sets: TestSets) -> Iterator[str]:
    by_name = flattened(sets)
    if len(sets) > 1:
        yield (
            f"These results are on {len(sets)} different test sets. Compare scores within one set, "
            "or by the paired differences, which take shared puzzles only."
        )
    yield from _edited_data(by_name)
    yield from mixed_verifiers(by_name)
    yield from shared_warnings(by_name)
