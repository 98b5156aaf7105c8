"""Supervised training: each step learns the targets of one batch, by the model's own loss."""

from collections.abc import Generator

from visplan.training.algorithm import Algorithm
from visplan.training.dataloader import Batch, BatchDataset


class Supervised(Algorithm):
    def batches(self, steps: range) -> Generator[Batch]:
        run, train = self.run, self.config.train
        prepare = run.model.preparer()
        dataset = BatchDataset(run.data, prepare, train.batch_size, run.distributed, train.repeats)
        return dataset.load(steps, train.workers)
