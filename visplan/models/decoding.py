"""Seeded sampling, in which each row of a batch depends on its own seed and on no other row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from visplan.common.seeds import derive_seed


def seeded(seed: int) -> torch.Generator:
    """Returns a generator on the CPU, so that a seed gives the same numbers on every device."""
    return torch.Generator().manual_seed(seed)


class TokenSampler:
    def __init__(self, seeds: Sequence[int], purpose: str) -> None:
        self._generators = [seeded(derive_seed(purpose, seed)) for seed in seeds]

    def sample(self, logits: Tensor, temperature: float) -> Tensor:
        """Returns a token for each row. At a temperature of 0, it is the likeliest one."""
        if temperature == 0:
            return logits.argmax(dim=-1)
        draws = torch.stack([torch.rand(1, generator=generator) for generator in self._generators])
        bounds = (logits.float() / temperature).softmax(dim=-1).cumsum(dim=-1)
        draws = draws.to(logits.device, non_blocking=logits.is_cuda)
        chosen = torch.searchsorted(bounds, draws * bounds[:, -1:], right=True)
        return chosen[:, 0].clamp(max=logits.shape[-1] - 1)


class DecodingState:
    """A decoder's state, with a key-value cache. Rows that share a prefix read it once."""

    def __init__(self, decoder: Any, prefixes: Sequence[Tensor], rows: Sequence[int]) -> None:
        self._decoder, device = decoder, prefixes[0].device
        present = [prefix.new_ones(len(prefix), dtype=torch.long) for prefix in prefixes]
        mask = pad_sequence(present, batch_first=True, padding_side="left")
        output = decoder(
            inputs_embeds=pad_sequence(list(prefixes), batch_first=True, padding_side="left"),
            attention_mask=mask,
            position_ids=(mask.cumsum(dim=1) - 1).clamp(min=0),
            use_cache=True,
        )
        chosen = torch.tensor(rows, device=device)
        self._cache_name = "cache" if hasattr(output, "cache") else "past_key_values"  # in 5.17
        self._cache, self._mask = getattr(output, self._cache_name), mask[chosen]
        self._cache.batch_select_indices(chosen)
        self.hidden: Tensor = output.last_hidden_state[chosen, -1]

    def advance(self, embeddings: Tensor) -> None:
        positions = self._mask.sum(dim=1, keepdim=True)
        self._mask = torch.cat([self._mask, torch.ones_like(positions)], dim=1)
        output = self._decoder(
            inputs_embeds=embeddings[:, None],
            attention_mask=self._mask,
            position_ids=positions,
            use_cache=True,
            **{self._cache_name: self._cache},
        )
        self.hidden = output.last_hidden_state[:, -1]
