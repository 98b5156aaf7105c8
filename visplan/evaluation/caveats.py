"""What a reader must be told beside a score, because the number alone would mislead."""

from collections.abc import Mapping
from typing import Any

MOST_WITHOUT_ANSWER = 0.05  # as a share of the attempts

# Each reason for which an attempt gave nothing to judge, and its wording.
_WITHOUT_ANSWER = {
    "refused": "refused",
    "cut_off": "cut off",
    "unreadable": "unreadable",
    "empty": "empty",
    "too_long": "too long",
    "wrong_form": "in the wrong form",
}


def caveats_of(scores: Mapping[str, Any]) -> list[str]:
    """Returns a short clause for each thing that a score lacks, or none if it stands alone."""
    attempts, unanswered, caveats = scores["attempts"], scores["unanswered"], []
    if unanswered:
        caveats.append(f"{unanswered} of {unanswered + scores['puzzles']} puzzles have no answer")
    missing = scores["missing_attempts"]
    if missing:
        caveats.append(f"{missing} of {missing + attempts} attempts are missing")
    if scores["errors"]:
        caveats.append(f"{scores['errors']} of {attempts} attempts failed to run")

    reasons = scores["failures"].get("no_answer", {})
    counts = {words: reasons[name] for name, words in _WITHOUT_ANSWER.items() if name in reasons}
    total = sum(counts.values())
    if total > MOST_WITHOUT_ANSWER * attempts:
        *others, last = counts
        causes = f"{', '.join(others)} or {last}" if others else last
        caveats.append(f"{total} of {attempts} replies were {causes}")
    return caveats
