"""`--overwrite`: new results are made beside the old ones, and take their place once whole."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from visplan.common.distributed import SINGLE_PROCESS, DistributedContext
from visplan.common.errors import UserError
from visplan.common.outputs import OutputFolder
from visplan.evaluation import results, writing
from visplan.evaluation.records import DRAWINGS
from visplan.evaluation.results import MANIFEST, REPLIES, Results


@contextmanager
def folder_for_results(
    out: Path, overwrite: bool, distributed: DistributedContext = SINGLE_PROCESS
) -> Iterator[Path]:
    """Yields the folder to write to, which is `out` unless that has results to be replaced."""
    new = out / writing.REPLACEMENT
    has_results = new.exists() or bool(_folders_of_results(out))
    if not distributed.broadcast(overwrite and has_results):
        yield out
        return
    with distributed.claimed(out):
        yield new
        distributed.wait()
        if distributed.is_main_process:
            _move_in(new, out)
        distributed.wait()


def require_whole(new: Results) -> None:
    """Refuses to let results with failed attempts replace others."""
    out = writing.destination(new.folder)
    failed = [record for record in new.records if record["failure"] == "error"]
    if failed and out != new.folder:
        raise UserError(
            f"{len(failed)} of {len(new.records)} attempts failed to run, so the results in {out} "
            f"stay as they were. The first says: {failed[0].get('detail')}\n"
            f"The new records are in {new.folder}, and the same command retries the failed ones."
        )


def moved(new: Results) -> Results:
    """Returns the results where they are once `folder_for_results` has ended."""
    return replace(new, folder=writing.destination(new.folder))


def _folders_of_results(folder: Path) -> list[Path]:
    manifests = [*folder.glob(MANIFEST), *folder.glob(f"results/*/{MANIFEST}")]
    return [manifest.parent for manifest in manifests]


def _move_in(new: Path, out: Path) -> None:
    """It copies, so that after a kill the new results are still whole, and are moved in again."""
    for folder in _folders_of_results(new):
        old = writing.destination(folder)
        # The answers that `score` was given may be the ones that `eval` saved here.
        is_scoring = "answers" in results.read_manifest(folder)
        answers = () if is_scoring else (DRAWINGS, REPLIES)
        _copy_files(folder, old, "*", stale=[*results.REWRITTEN, *answers])
        OutputFolder(old).reserve_all([MANIFEST, results.RECORDS])
    if not (new / MANIFEST).exists():  # several evaluations share one cache of hosted replies
        _copy_files(new, out, REPLIES, stale=[REPLIES])
    shutil.rmtree(new)


def _copy_files(source: Path, target: Path, pattern: str, stale: list[str]) -> None:
    with OutputFolder(target).replacing(stale=stale, last=results.SUMMARY) as staging:
        for name in OutputFolder(source).listed(pattern):
            (staging / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source / name, staging / name)
        # First, so that not even a kill leaves the old records under the new manifest.
        OutputFolder(target).remove(results.SUMMARY, results.RECORDS)
