"""`visplan vote`: several models' results on the same puzzles become one more."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from visplan.common import files
from visplan.common.console import notice
from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation import results, writing
from visplan.evaluation.records import (
    OUTCOME,
    USAGE,
    Record,
    can_vote,
    grouped,
    is_unread,
    only,
    rejudged,
    save_answer,
    stored_drawing,
    total_usage,
    winner,
)
from visplan.evaluation.results import Results
from visplan.evaluation.tuned_on import tuned_on
from visplan.models.interface import Reply
from visplan.puzzles.task import SOURCE_PICTURE


def vote(members: Sequence[Path], puzzles: PuzzleSet, out: Path) -> Results:
    """Each member's first attempt is its vote. Of tied answers, the earlier member's wins."""
    folders = [folder for member in members for folder in results.find_results(member)]
    if len(folders) < 2 or writing.destination(out).resolve() in map(Path.resolve, folders):
        raise UserError("Give two or more folders of results, and another folder as --out.")
    voters = [_first_attempts(Results.read(folder), puzzles) for folder in folders]
    ballots = [_today(voter, puzzles) for voter in voters]
    _check_comparable(ballots)
    models = [voter.manifest["model"] for voter in voters]
    names = [member["name"] for member in models]
    model: dict[str, Any] = {
        "name": f"vote of {', '.join(names)}",
        "digest": digest(str([list(map(_without_source, voter.records)) for voter in voters])),
        "members": names,
        "trained_on": [cell for member in models for cell in member.get("trained_on", [])],
        "tuned_on": [group for voter in voters for group in tuned_on(voter)],
    }
    if trainings := [member["training"] for member in models if "training" in member]:
        # Older records are not marked, and then the largest member's count is the best known.
        marked = len({r["id"] for own in ballots for r in own if r.get("seen_in_training")})
        model["training"] = {
            "distinct_puzzles": max(training["distinct_puzzles"] for training in trainings),
            "overlap": max(marked, *(training["overlap"] for training in trainings)),
        }
        splits = {split for member in models for split in member.get("trained_splits", ["train"])}
        model["trained_splits"] = sorted(splits)
    manifest = {"model": model, **writing.describe_data(puzzles), "k": 1}
    with files.claimed(out):
        kept = writing.open_results(out, manifest, puzzles)
        writing.begin_writing(out, manifest, kept)
        copied = (
            _with_drawing(record, voter, place, puzzles, out)
            for place, (voter, own) in enumerate(zip(voters, ballots, strict=True))
            for record in own
        )
        records = list(map(_decided, grouped(copied, ["id"]).values()))
        writing.begin_writing(out, manifest, records)
        writing.finish(out, puzzles, 1)
    return results.checked(replace(Results.read(out), test_set=puzzles))


def _without_source(record: Record) -> Record:
    """A member's older records gain this field when it resumes, and the vote is still the same."""
    return {field: value for field, value in record.items() if field != SOURCE_PICTURE}


def _decided(ballots: list[Record]) -> Record:
    left_out = (*USAGE, "strategies", "steps")
    won = {key: value for key, value in winner(ballots).items() if key not in left_out}
    won["votes"] = [only(ballot, *OUTCOME, "text", "file", "file_digest") for ballot in ballots]
    if any(ballot.get("seen_in_training") for ballot in ballots):
        won["seen_in_training"] = True
    return won | total_usage(ballots)


def _with_drawing(
    record: Record, voter: Results, place: int, puzzles: PuzzleSet, out: Path
) -> Record:
    """A vote keeps a copy of each member's drawing, so that it can be shown and taken again."""
    if record["failure"] == "error" or not record.get("file", "").strip():
        return record
    example = puzzles[puzzles.index_of[record["id"]]]
    return record | save_answer(Reply(stored_drawing(record, voter.pictures)), example, place, out)


def _check_comparable(ballots: list[list[Record]]) -> None:
    records = [record for own in ballots for record in own]
    for (puzzle,), own in grouped(records, ["id"]).items():
        if any(r.get("answer") for r in own) and any(r.get("answer_digest") for r in own):
            raise UserError(
                f"Some of these models drew their answer to '{puzzle}', and some wrote it. "
                "Give models that answer in one form."
            )
    if any("answer_digest" in record for record in records) and not can_vote(records):
        raise UserError("No answer was read from any of these drawings, so none can vote.")


def _first_attempts(member: Results, puzzles: PuzzleSet) -> Results:
    records = [record for record in member.records if record["attempt"] == 0]
    if {record["id"] for record in records} != set(puzzles.index_of):
        raise UserError(
            f"{member.folder} does not answer exactly the puzzles of {puzzles.name}. Check --data."
        )
    return replace(member, records=records)


def _today(voter: Results, puzzles: PuzzleSet) -> list[Record]:
    if not (voter.verifier_warnings() or any(map(is_unread, voter.records))):
        return voter.records
    notice(f"{voter.folder} was scored by another verifier version, so the vote reads it again.")
    return [rejudged(r, puzzles[puzzles.index_of[r["id"]]], voter.pictures) for r in voter.records]
