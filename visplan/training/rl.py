"""What GRPO and DiffusionNFT share: groups of attempts, their advantages, and copies of weights.

The rest is the supervised trainer's: validation, checkpoints and exact resumes.
"""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from visplan.common.seeds import derive_seed
from visplan.evaluation.predictors import request_for
from visplan.models.interface import Request
from visplan.models.model import Model
from visplan.puzzles.example import Example
from visplan.training import fsdp
from visplan.training.checkpoints import Weights
from visplan.training.dataloader import Batch
from visplan.training.logger import Row
from visplan.training.trainer import SupervisedTrainer


class Attempt(NamedTuple):
    place: int  # in the step's global batch
    group: int  # the index of its puzzle in the run
    example: Example
    request: Request


class RlTrainer(SupervisedTrainer):
    """Each step makes a group of attempts at each of its puzzles, and trains on those."""

    @abstractmethod
    def _sample(self, step: int) -> tuple[Batch, Row]:
        """This process's share of the step's batch, and the whole batch's metrics."""

    def _batches(self) -> Generator[Batch]:
        """Each is sampled when it is asked for, so that it comes from the current weights."""
        for step in range(self.progress.step, self.config.train.steps):
            batch, self._sampled_metrics = self._sample(step)
            yield batch

    def _step(self, batch: Batch) -> Row:
        return super()._step(batch) | self._sampled_metrics

    def _status(self, metrics: Row) -> str:
        return f"reward {metrics['reward']:.3f}"

    def _attempts(self, step: int, group_size: int) -> list[Attempt]:
        """This process's run of the step's attempts. A group may span several processes."""
        size, rank = self.config.train.batch_size, self.distributed.rank
        places = range(*(size * each // self.distributed.world_size for each in (rank, rank + 1)))
        examples: dict[int, Example] = {}
        attempts = []
        for place in places:
            index = step * size + place
            if (group := index // group_size) not in examples:
                examples[group] = self.data.prompt_format.example(self.data.training_example(group))
            request = request_for(examples[group], derive_seed("rollout", self.config.seed, index))
            attempts.append(Attempt(place, group, examples[group], request))
        return attempts

    def _gathered(self, rows: list[Row], weights: Mapping[str, float]) -> dict[str, Tensor]:
        """Every process's rows as columns, with `reward`, the sum of the weighted ones."""
        rows = self.distributed.gather(rows)
        table = {name: torch.tensor([float(row[name]) for row in rows]) for name in rows[0]}
        weighted = [weight * table[name] for name, weight in weights.items()]
        return table | {"reward": torch.stack(weighted).sum(dim=0)}


def advantages(rewards: Tensor, group_size: int, scale_by_batch: bool = False) -> Tensor:
    """By how many standard deviations each reward is above its group's mean."""
    groups = rewards.view(-1, group_size)
    spread, mean = torch.std_mean(groups, dim=1, keepdim=True)
    return ((groups - mean) / ((rewards.std() if scale_by_batch else spread) + 1e-4)).flatten()


def all_equal(values: Tensor, group_size: int) -> Tensor:
    """A flag for each group."""
    groups = values.view(-1, group_size)
    return groups.amin(dim=1) == groups.amax(dim=1)


def reward_metrics(table: Mapping[str, Tensor], parts: Sequence[str], group_size: int) -> Row:
    """Under the names that TRL gives them."""
    metrics = {
        "reward": table["reward"].mean(),
        "reward_std": table["reward"].std(),
        "frac_reward_zero_std": all_equal(table["reward"], group_size).float().mean(),
    }
    for name in parts:
        metrics[f"rewards/{name}/mean"] = table[name].mean()
        metrics[f"rewards/{name}/std"] = table[name].std()
    return {name: value.item() for name, value in metrics.items()}


class WeightCopy:
    """A second set of the trainable weights. It is sharded as they are."""

    def __init__(self, model: Model) -> None:
        self._parameters = model.trainable()
        self._weights = {name: value.detach().clone() for name, value in self._parameters.items()}

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for name, parameter in self._parameters.items():
            own, self._weights[name] = self._weights[name], parameter.clone()
            parameter.copy_(own)

    @torch.no_grad()
    def follow(self, decay: float) -> None:
        """One step of a moving average of the model's weights."""
        for name, parameter in self._parameters.items():
            self._weights[name].lerp_(parameter, 1 - decay)

    def state_dict(self) -> Weights:
        return dict(self._weights)

    def load_state_dict(self, state: Weights) -> None:
        for name, weight in self._weights.items():
            weight.copy_(fsdp.shard_like(state[name], weight))
