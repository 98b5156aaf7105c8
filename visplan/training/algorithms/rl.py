"""What GRPO and DiffusionNFT share: groups of attempts, their advantages, and copies of weights."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from visplan.common.errors import UserError
from visplan.common.seeds import derive_seed
from visplan.evaluation.predictors import request_for
from visplan.models.interface import Request
from visplan.models.model import Model
from visplan.puzzles.example import Example
from visplan.training import fsdp
from visplan.training.algorithm import Algorithm
from visplan.training.checkpoints import Weights
from visplan.training.dataloader import Batch
from visplan.training.logger import Row


class Attempt(NamedTuple):
    place: int  # in the step's global batch
    group: int  # the index of its puzzle in the run
    example: Example
    request: Request


class ReinforcementLearning(Algorithm):
    """Each step makes `settings.generations` attempts at each puzzle, and trains on those."""

    progress_metric = "reward"
    needs_verifier = True

    def check_config(self, processes: int) -> None:
        train, name = self.config.train, self.config.algorithm_name
        if train.batch_size % self.settings.generations:
            raise UserError(
                f"train.batch_size counts attempts: use a multiple of {name}.generations."
            )
        if train.repeats > 1 or train.epochs:
            raise UserError(f"`{name}` has no train.repeats or train.epochs.")

    def batches(self, steps: range) -> Generator[Batch]:
        for step in steps:
            yield self.sample_batch(step)

    def sample_batch(self, step: int) -> Batch:
        """Returns this process's share of the step's batch, with the whole batch's metrics."""
        raise NotImplementedError

    def own_attempts(self, step: int) -> list[Attempt]:
        """Returns this process's share of the step's attempts. A group may span several."""
        size, data, distributed = self.config.train.batch_size, self.run.data, self.run.distributed
        first = size * distributed.rank // distributed.world_size
        end = size * (distributed.rank + 1) // distributed.world_size
        examples: dict[int, Example] = {}
        attempts = []
        for place in range(first, end):
            index = step * size + place
            group = index // self.settings.generations
            if group not in examples:
                examples[group] = data.prompt_format.example(data.training_example(group))
            request = request_for(examples[group], derive_seed("rollout", self.config.seed, index))
            attempts.append(Attempt(place, group, examples[group], request))
        return attempts

    def gather_rewards(self, rows: list[Row], rewards: Sequence[str]) -> dict[str, Tensor]:
        """Returns every process's rows as columns, with `reward`, the weighted sum of `rewards`.

        Each reward's weight is the setting of the same name.
        """
        rows = self.run.distributed.gather(rows)
        table = {name: torch.tensor([float(row[name]) for row in rows]) for name in rows[0]}
        weighted = [getattr(self.settings, name) * table[name] for name in rewards]
        return table | {"reward": torch.stack(weighted).sum(dim=0)}


def advantages(rewards: Tensor, group_size: int, scale_by_batch: bool = False) -> Tensor:
    """Returns by how many standard deviations each reward is above its group's mean."""
    groups = rewards.view(-1, group_size)
    spread, mean = torch.std_mean(groups, dim=1, keepdim=True)
    if scale_by_batch:
        spread = rewards.std()
    return ((groups - mean) / (spread + 1e-4)).flatten()


def all_equal(values: Tensor, group_size: int) -> Tensor:
    """Returns a flag for each group."""
    groups = values.view(-1, group_size)
    return groups.amin(dim=1) == groups.amax(dim=1)


def reward_metrics(table: Mapping[str, Tensor], parts: Sequence[str], group_size: int) -> Row:
    """Returns the metrics under the names that TRL gives them."""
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
