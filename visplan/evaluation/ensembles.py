"""`visplan vote`: several models' results on the same puzzles become one more."""

from collections.abc import Sequence
from pathlib import Path

from visplan.common import files
from visplan.common.errors import UserError
from visplan.common.seeds import digest
from visplan.data.sets import PuzzleSet
from visplan.evaluation import results
from visplan.evaluation.records import USAGE, Record, total_usage
from visplan.evaluation.summary import grouped, summarise
from visplan.evaluation.voting import winner


def vote(members: Sequence[Path], puzzles: PuzzleSet, out: Path, overwrite: bool = False) -> None:
    """Each member's first attempt is its vote. Of tied answers, the earlier member's wins."""
    if len(members) < 2 or out.resolve() in (member.resolve() for member in members):
        raise UserError("Give two or more folders of results, and another folder as --out.")
    names = [files.read_json(member / results.MANIFEST)["model"]["name"] for member in members]
    ballots = [_first_attempts(member, puzzles) for member in members]
    records = []
    for each in grouped((it for ballot in ballots for it in ballot), ["id"]).values():
        won = {key: it for key, it in winner(each).items() if key not in (*USAGE, "strategies")}
        records.append(won | total_usage(each))
    model = {"name": f"vote of {', '.join(names)}", "digest": digest(str(ballots))}
    manifest = {"model": model, **results.describe_data(puzzles), "k": 1}
    summaries = (summarise(ballot, 1, puzzles.equal_cells) for ballot in ballots)
    alone = [
        {"name": name, "pass@1": summary["pass@1"], "bounds": summary["bounds"]}
        for name, summary in zip(names, summaries, strict=True)
    ]
    with files.claimed(out):
        results.open_results(out, manifest, overwrite)
        results.begin_writing(out, manifest, records)
        results.finish(out, puzzles, 1, members=alone)


def _first_attempts(folder: Path, puzzles: PuzzleSet) -> list[Record]:
    records = [it for it in files.read_json_lines(folder / results.RECORDS) if it["attempt"] == 0]
    if {it["id"] for it in records} != set(puzzles.index_of):
        raise UserError(
            f"{folder} does not answer exactly the puzzles of {puzzles.name}. Check --data."
        )
    if any("file" in record for record in records):
        raise UserError(f"{folder} holds drawings, and a vote needs written answers.")
    return records
