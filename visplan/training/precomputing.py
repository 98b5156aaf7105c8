"""Encoding a fixed training set once, so that the encoders need not share the GPU with training."""

from pathlib import Path

from visplan.common.console import progress_bar, warn
from visplan.common.team import Team
from visplan.models.cache import EncodingCache
from visplan.models.model import Model
from visplan.training.feed import RunData, sample_of


def precompute(model: Model, data: RunData, folder: Path, gigabytes: float, team: Team) -> None:
    if not (model.has_encoders and gigabytes and data.fixed_train):
        return
    used = sum(file.stat().st_size for file in folder.glob("[!.]*")) if team.leads else 0
    model.cache = EncodingCache(folder, (gigabytes * 1e9 - team.from_leader(used)) / team.size)
    sets = [puzzles for puzzles in (data.validation, data.fixed_train) if puzzles]
    places = [(puzzles, index) for puzzles in sets for index in range(len(puzzles))]
    prepare = model.preparer()
    with progress_bar(team.leads) as bar:
        for puzzles, index in bar.track(team.share(places), description="Encoding"):
            if not model.cache.has_room:
                break
            model.precompute(sample_of(puzzles[index], data.asking, prepare, seed=0))
    if all(team.gather([model.cache.has_room])):
        model.release_encoders()
    elif team.leads:
        warn(f"The cache is full (train.cache_gb: {gigabytes}), so the rest is encoded each time.")
