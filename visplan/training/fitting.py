"""Fitting the VAE and the tokenizer of a model with random weights, before the model is trained.

A random VAE loses the picture, so nothing that is learnt on its latents could be drawn.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn import functional

from visplan.common.console import notice, progress_bar
from visplan.common.errors import UserError
from visplan.common.seeds import derive_seed
from visplan.models.decoding import seeded
from visplan.models.devices import DevicePlacement
from visplan.models.editors.canvas import to_signed
from visplan.models.editors.encoding import buckets
from visplan.models.metadata import TrainingKeys
from visplan.models.model import Encoders, Model
from visplan.models.random_init import learn_merges
from visplan.training.config import FitSettings, RunConfig
from visplan.training.dataloader import RunData, keys_of, pair_of
from visplan.training.optim import MuonWithAdamW

_PROMPTS = 64
_MUON_LR, _ADAMW_LR, _WARMUP_STEPS = 0.02, 0.004, 10
_LATENT_NOISE = 0.15  # so that the decoder forgives the editor's small errors
_MOMENTS_WEIGHT = 0.01
_COLOUR_WEIGHT = 4  # the answer is a few coloured pixels among many black and white ones
_CONTINUOUS_SHARE = 0.7  # of the steps, before a VQ-VAE's codebook is chosen
_VECTORS_PER_CODE = 24


def fit_encoders(model: Model, config: RunConfig) -> TrainingKeys:
    """Returns the puzzles that it saw, none of which is in validation or test."""
    settings = config.model.fit
    assert settings is not None
    if (encoders := model.encoders()) is None:
        raise UserError(f"model.fit is for editors with a VAE, and {config.model.family} has none.")
    model.configure_sampler(config.sampler)
    own = {"train": settings.data, "curriculum": (), "weights": ()} if settings.data else {}
    data = RunData(config.data.model_copy(update=own), config.seed, model.form)
    prepare, keys = model.preparer(), []

    def pictures() -> Iterator[Tensor]:
        for index in range(2**62):
            example = data.training_example(index)
            keys.append(keys_of([example]))
            sample = prepare(*pair_of(example, data.prompt_format, index))
            # An answer holds all of its puzzle, so answers come more often.
            yield sample.tensors["target" if index % 4 else "source"]

    examples = map(data.training_example, range(_PROMPTS))
    prompts = [data.prompt_format.example(example).prompt for example in examples]
    learn_merges(encoders.tokenizer, [*prompts, *encoders.words], encoders.vocabulary_size)
    placement = DevicePlacement.choose(config.runtime)
    error = _fit_vae(encoders, pictures(), settings, placement, derive_seed("fit", config.seed))
    notice(f"Fitted the VAE. Its last pictures came back at {-10 * math.log10(error / 4):.1f} dB.")
    return TrainingKeys().union(keys)


def _fit_vae(
    encoders: Encoders,
    pictures: Iterator[Tensor],
    settings: FitSettings,
    placement: DevicePlacement,
    seed: int,
) -> float:
    """Returns the mean squared error of the last tenth of the steps, on pixels from −1 to 1."""
    vae, device, steps = encoders.vae, placement.device, settings.steps
    vae.to(device).requires_grad_(True)
    optimizer, generator, errors = _optimizer(vae), seeded(seed), []
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARMUP_STEPS, 1, 1.5 * (1 - step / steps))
    )
    is_bf16, codebook = placement.dtype == torch.bfloat16, None
    with progress_bar(True) as bar:
        for step in bar.track(range(steps), description="Fitting the VAE"):
            if encoders.codebook is not None and step == int(_CONTINUOUS_SHARE * steps):
                codebook = _choose_codebook(encoders, pictures, device, seed)
            batch = [next(pictures) for _ in range(settings.batch_size)]
            for bucket in buckets(batch, lambda picture: picture.shape):
                signed = to_signed(torch.stack(bucket).to(device))
                with torch.autocast(device.type, torch.bfloat16, enabled=is_bf16):
                    loss, error = _loss(encoders, signed, codebook, generator)
                torch.autograd.backward(loss * len(bucket) / len(batch))
                errors.append(error)
            torch.nn.utils.clip_grad_norm_(vae.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    vae.cpu().requires_grad_(False)
    return torch.stack(errors[-max(1, len(errors) // 10) :]).mean().item()


def _optimizer(vae: torch.nn.Module) -> torch.optim.Optimizer:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in vae.named_parameters():
        is_outer = any(part in name for part in ("conv_in", "conv_out", "quant", "gamma"))
        (hidden if weight.ndim >= 2 and not is_outer else others).append(weight)
    groups: Any = [{"params": hidden, "lr": _MUON_LR, "muon": True}, {"params": others}]
    return MuonWithAdamW(groups, lr=_ADAMW_LR, betas=(0.9, 0.95), weight_decay=0)


def _loss(
    encoders: Encoders, signed: Tensor, codebook: Tensor | None, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """And the plain squared error. The latents are held near mean 0 and variance 1."""
    latents = encoders.encode(signed).float()
    if encoders.codebook is not None:  # codes are compared by cosine
        latents = functional.normalize(latents) * latents.shape[1] ** 0.5
    penalty = (latents.mean(0).square() + (latents.std(0, correction=0) - 1).square()).mean()
    if codebook is None:
        noise = torch.randn(latents.shape, generator=generator).to(latents.device)
        latents = latents + _LATENT_NOISE * noise
    else:  # the straight-through estimator, with VQ-VAE's commitment loss
        with torch.autocast(latents.device.type, enabled=False):
            nearest = codebook[(latents @ codebook.T).argmax(1)] * latents.shape[1] ** 0.5
        penalty = (latents - nearest).square().mean()
        latents = latents + (nearest - latents).detach()
    errors = (encoders.decode(latents, signed.shape[2:]).float() - signed).square()
    saturation = (signed.amax(1, keepdim=True) - signed.amin(1, keepdim=True)) / 2
    weighted = (errors * (1 + _COLOUR_WEIGHT * saturation)).mean()
    return weighted + _MOMENTS_WEIGHT * penalty, errors.mean().detach()


@torch.no_grad()
def _choose_codebook(
    encoders: Encoders, pictures: Iterator[Tensor], device: torch.device, seed: int
) -> Tensor:
    """By k-means, which leaves no code unused."""
    assert encoders.codebook is not None
    codes, vectors = len(encoders.codebook), list[Tensor]()
    while sum(map(len, vectors)) < _VECTORS_PER_CODE * codes:
        vectors.append(encoders.encode(to_signed(next(pictures).to(device))))
    points = functional.normalize(torch.cat(vectors).float()).cpu().numpy()
    centres, _ = kmeans2(points, codes, minit="++", rng=seed % 2**32)
    return encoders.codebook.copy_(functional.normalize(torch.from_numpy(centres))).detach()
