"""Scores and warnings in words, the same in the terminal, on the page and on a model card."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from visplan.evaluation.records import is_unread
from visplan.evaluation.results import Results
from visplan.evaluation.summary import CELL, LEAST_VOTES, UNREADABLE, Scores
from visplan.reports.brief import in_full
from visplan.reports.comparison import ByName, TestSets, flattened

AMAZE_METRIC, AMAZE_NAME = "amaze_pass_score", "Pass score as AMAZE's published code computes it"

_FEW_PUZZLES = 100
_MOST_UNREAD = 0.05
_QUOTED_CHARACTERS = 160


def rounded(share: float, digits: int) -> str:
    # 100 and 0 must mean all and none.
    text = f"{100 * share:.{digits}f}"
    return rounded(share, digits + 1) if 0 < share < 1 and float(text) in (0, 100) else text


def percent(scores: Scores, name: str, digits: int = 1) -> str:
    """The score, or its bounds while attempts are missing."""
    values = scores["bounds"][name] if scores[name] is None else [scores[name]]
    return "–".join(rounded(value, digits) for value in values)


def chance(scores: Scores, name: str) -> str:
    share = scores["chance"][name]
    return "<0.1" if share < 0.001 else rounded(share, 1 if share < 0.0995 else 0)


def interval(scores: Scores, name: str) -> str:
    return "–".join(f"{100 * end:.1f}" for end in scores["intervals"].get(name, ()))


def with_interval(scores: Scores, name: str) -> str:
    ends = interval(scores, name)
    doubt = f"95% interval {ends}" if ends else "bounds: some attempts failed to run"
    return f"{percent(scores, name)}% ({doubt}; chance {chance(scores, name)}%)"


def headline_names(results: Results) -> list[str]:
    return list(dict.fromkeys(["pass@1", f"pass@{results.summary['k']}"]))


def headlines(results: Results) -> list[str]:
    summary = results.summary
    return [f"{name.upper()}: {with_interval(summary, name)}" for name in headline_names(results)]


def extent(results: Results) -> str:
    summary = results.summary
    weighting = ", each shape and size weighted equally" * (summary["weighting"] == "cells")
    return f"{summary['puzzles']} puzzles{results.part}, {summary['attempts']} attempts{weighting}"


def drawings(results: Results) -> int:
    """Those that could be corrected: older verifiers corrected none, and did not record it."""
    ran = (record for record in results.records if record["failure"] != "error")
    return sum("file" in record and "correction" in record for record in ran)


def notes(results: Results) -> Iterator[str]:
    """What stands beside plain PASS@k."""
    summary = results.summary
    for mean in summary["means"]:
        questions = ", ".join(mean["questions"])
        yield f"{mean['task']}, mean of {questions}: PASS@1 {with_interval(mean, 'pass@1')}"
    if (score := summary["metrics"].get(AMAZE_METRIC)) is not None:
        yield f"{AMAZE_NAME}: {rounded(score, 1)}% (unlike PASS@k, it gives partial credit)"
    if count := drawings(results):
        yield f"{summary['corrected']} of {count} drawings needed a correction before being read"
    if not summary["independent_attempts"] and summary["k"] > 1:
        yield "The model repeats its answers, so chance counts identical attempts as one guess"
    for member in summary.get("members", ()):
        yield f"{member['name']} alone: {percent(member, 'pass@1')}%"
    if seen := results.manifest["model"].get("training", {}).get("distinct_puzzles"):
        yield f"Trained on {seen:,} distinct puzzles"
    for name, scores in summary["strategies"].items():
        cost = scores["usage"].get("cost")
        price = "" if cost is None else f", at a cost of {cost:.4g}"
        yield f"With {name}: {with_interval(scores, 'pass@1')}{price}"
    if summary["k"] >= LEAST_VOTES and any(map(is_unread, results.records)):
        yield f"For a vote over these drawings, run `visplan rescore {results.folder}`"
    if used := {name: value for name, value in summary["usage"].items() if value is not None}:
        listed = (f"{name.replace('_', ' ')} {value:,.8g}" for name, value in used.items())
        yield f"Used in all, without strategies: {'; '.join(listed)}"


def warnings(results: Results, quotes: int = 3) -> Iterator[str]:
    """What a reader must know before using the numbers. It quotes that many unread replies."""
    yield from results.verifier_warnings()
    yield from (f"{each.fact} {each.advice}".rstrip() for each in _warnings(results, quotes))


def shared_warnings(by_name: ByName) -> Iterator[str]:
    """Those of several results. Each kind is given once, with the results that it is about."""
    if len(by_name) == 1:
        yield from warnings(next(iter(by_name.values())))
        return

    def listed(names: list[str]) -> str:
        others = [name for name in by_name if name not in names]
        if 2 * len(others) >= len(names):
            return ", ".join(names)
        return f"All results but {', '.join(others)}" if others else f"All {len(names)} results"

    if older := [name for name, results in by_name.items() if results.verifier_warnings()]:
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
    summary = results.summary
    for line in results.contamination_warnings():
        yield _Warning(re.sub(r"\d+", "", line), line)
    if summary["errors"]:
        yield _Warning(
            "errors",
            f"{summary['errors']} of {summary['attempts']} attempts failed to run, so PASS@k is "
            "known only within bounds.",
            "Their records' `detail` says why; the same command retries them.",
        )
    if unsent := summary["failures"].get("error", {}).get("max_cost"):
        yield _Warning("cost", f"--max-cost stopped {unsent} of those.", "Raise it to go on.")
    if (unread := summary["unreadable"] + summary["cut_off"]) > _MOST_UNREAD * summary["replies"]:
        yield _Warning(
            "unread",
            f"{unread} of {summary['replies']} replies are unreadable or cut off, so the score may "
            "understate the model." + "".join(map(_quoted, islice(_unread(results), quotes))),
        )
    if cut := summary["cut_off"]:
        fact = f"{cut} replies were cut off, and count as unsolved."
        yield _Warning("cut off", fact, "Raise the token limit.")
    if unanswered := summary["unanswered"]:
        total = unanswered + summary["puzzles"]
        fact = f"{unanswered} of {total} puzzles have no answer, and are left out."
        yield _Warning("unanswered", fact)
    if unknown := summary.get("unknown_ids"):
        listed = ", ".join(unknown[:5]) + (", …" if len(unknown) > 5 else "")
        fact = f"Left out, because the data lacks their ids ({len(unknown)}): {listed}"
        yield _Warning("unknown ids", fact)
    for cause, names in summary.get("unmatched_files", {}).items():
        listed = ", ".join(names[:5]) + (", … (summary.json lists all)" if len(names) > 5 else "")
        yield _Warning(cause, f"Files left out, because they {cause} ({len(names)}): {listed}")
    if few := [row for row in summary["by_task"] if row["puzzles"] < _FEW_PUZZLES]:
        listed = ", ".join("{task} ({question}) has {puzzles}".format_map(row) for row in few)
        fact = f"With fewer than {_FEW_PUZZLES} puzzles, mind the interval: {listed}."
        yield _Warning("few", fact)
    if leaks := summary.get("leaks"):
        places = (" ".join(str(leak[field]) for field in CELL if field in leak) for leak in leaks)
        yield _Warning(
            "leak",
            "The data has a leak. Without the picture, blind beats chance on: "
            f"{', '.join(places)}.",
            "A model's score there does not show that it can see.",
        )


def _unread(results: Results) -> Iterator[str]:
    """Distinct replies that gave no answer."""
    unsolved = (r for r in results.records if r["reason"] in (*UNREADABLE, "cut_off"))
    seen = set()
    for record in in_full(results, (record for record in unsolved if "text" in record)):
        if record["text"] not in seen:
            seen.add(record["text"])
            yield record["text"]


def _quoted(reply: str) -> str:
    """`repr` escapes the control characters with which a reply could take over a terminal."""
    return f"\n  {'…' * (len(reply) > _QUOTED_CHARACTERS)}{reply[-_QUOTED_CHARACTERS:]!r}"


def mixed_verifiers(by_name: ByName) -> Iterator[str]:
    versions = {pair for r in by_name.values() for pair in r.manifest["verifier"].items()}
    if tasks := sorted({task for task, _ in versions - dict(versions).items()}):
        yield (
            f"These results come from different versions of the {', '.join(tasks)} verifier, so "
            "they are not comparable. Run `visplan rescore FOLDER` on the older ones."
        )


def comparison_warnings(sets: TestSets) -> Iterator[str]:
    by_name = flattened(sets)
    if len(sets) > 1:
        yield (
            f"These results are on {len(sets)} different test sets. Compare scores within one set, "
            "or by the paired differences, which take shared puzzles only."
        )
    yield from mixed_verifiers(by_name)
    yield from shared_warnings(by_name)
