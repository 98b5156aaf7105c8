"""`visplan rescore`: today's verdicts on stored answers."""

import json
import shutil
from functools import lru_cache
from itertools import count

from visplan import __version__
from visplan.common import files
from visplan.common.console import notice, progress_bar, warn
from visplan.data.sets import PuzzleSet
from visplan.evaluation.records import rejudged
from visplan.evaluation.result_files import recognised
from visplan.evaluation.results import (
    MANIFEST,
    RECORDS,
    REPORT,
    REWRITTEN,
    SUMMARY,
    Results,
    make_up,
    todays_verifiers,
)
from visplan.evaluation.sources import with_sources


def rescore(old: Results, puzzles: PuzzleSet) -> Results:
    """Judges the stored answers with today's verifiers. The caller holds the folder's lock."""
    folder, example_at = old.folder, lru_cache(1)(puzzles.__getitem__)
    outputs = recognised(folder)
    outputs.check_free(*REWRITTEN)
    with progress_bar() as bar:
        records = [
            rejudged(record, example_at(puzzles.index_of[record["id"]]), old.pictures)
            for record in bar.track(old.records, description="Scoring again")
        ]
    records = with_sources(records, puzzles)
    manifest = {**old.manifest, "visplan": __version__, "verifier": todays_verifiers(old.manifest)}
    if puzzles.fingerprint() == manifest["data"]["fingerprint"]:
        manifest["data"] = manifest["data"] | make_up(puzzles)
    results = Results(folder, manifest, records, puzzles)
    if manifest == old.manifest and json.loads(json.dumps(records)) == old.records:
        notice(f"{folder}: 0 of {len(records)} verdicts changed. They were up to date.")
        return results
    if "members" in results.summary and "votes" not in records[0]:
        del results.summary["members"]
        warn(f"{folder} holds only the winning answers. Vote again to read every member's anew.")
    backup = next(p for n in count(1) if not (p := folder / f"earlier/verdicts-{n}").exists())
    with outputs.replacing(f"earlier/{backup.name}") as partial:
        for name in (MANIFEST, RECORDS, SUMMARY, REPORT):
            if (folder / name).exists():
                shutil.copy(folder / name, partial)
    files.write_json_lines(outputs.reserve(RECORDS), records)
    if (folder / SUMMARY).exists():
        outputs.write_json(SUMMARY, results.summary)
    # Last, so that old verdicts never stand under new version numbers, even after a crash.
    files.write_json(folder / MANIFEST, manifest)
    moves = [(was["solved"], now["solved"]) for was, now in zip(old.records, records, strict=True)]
    gained, lost = moves.count((False, True)), moves.count((True, False))
    notice(
        f"{folder}: {gained + lost} of {len(records)} verdicts changed ({gained} to solved, "
        f"{lost} to unsolved). The earlier ones are in {backup}."
    )
    return results
