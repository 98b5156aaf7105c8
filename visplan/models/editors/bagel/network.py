"""The whole transformer, under the names that its published weights have, and its VAE."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from diffusers.models.embeddings import get_timestep_embedding
from einops import rearrange
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from transformers import Qwen2Config, SiglipVisionConfig
from transformers.models.siglip.modeling_siglip import SiglipEncoderLayer

from visplan.models.editors.bagel.decoder import Block, Decoder
from visplan.models.editors.canvas import Grid, to_signed
from visplan.models.editors.encoding import on_device
from visplan.models.random_init import flux_vae

LATENT_PATCH, LATENT_CHANNELS = 2, 16
PATCH_VALUES = LATENT_CHANNELS * LATENT_PATCH**2
VAE_STRIDE = 8 * LATENT_PATCH  # pixels a token

_TIME_FEATURES = 256
_SCALE, _SHIFT = 0.3611, 0.1159  # of the VAE's latents


class BagelConfig(NamedTuple):
    llm: dict[str, Any]
    vit: dict[str, Any]
    latent_side: int = 64  # of the position tables
    vit_side: int = 70
    vae_widths: Sequence[int] = (128, 256, 512, 512)
    vae_blocks: int = 2

    def vae(self) -> Any:
        sizes = {"block_out_channels": self.vae_widths, "layers_per_block": self.vae_blocks}
        return flux_vae(latent_channels=LATENT_CHANNELS, **sizes)


class Markers(NamedTuple):
    text_start: int
    text_end: int
    picture_start: int
    picture_end: int


def to_patches(planes: Tensor, patch: int) -> Tensor:
    return rearrange(planes, "b c (y p) (x q) -> (b y x) (p q c)", p=patch, q=patch)


def from_patches(patches: Tensor, grid: Grid, patch: int) -> Tensor:
    sizes = {"y": grid[0], "x": grid[1], "p": patch, "q": patch}
    return rearrange(patches, "(b y x) (p q c) -> b c (y p) (x q)", **sizes)


def grid_ids(grid: Grid, table_side: int) -> Tensor:
    return (table_side * torch.arange(grid[0])[:, None] + torch.arange(grid[1])).flatten()


def _group(**parts: nn.Module) -> Any:
    return nn.ModuleDict(parts)


class _PositionTable(nn.Module):
    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.pos_embed = nn.Parameter(torch.empty(side * side, width).normal_(std=0.5))

    def forward(self, grid: Grid) -> Tensor:
        ids = grid_ids(grid, math.isqrt(len(self.pos_embed)))
        return self.pos_embed[on_device(ids, self.pos_embed.device)]


class _VisionTower(nn.Module):
    """SigLIP for pictures of any size. Its last configured layer is neither stored nor run."""

    def __init__(self, config: Any, side: int) -> None:
        super().__init__()
        self.patch, self._side, width = config.patch_size, side, config.hidden_size
        self.embeddings = _group(
            patch_embedding=nn.Linear(3 * self.patch**2, width),
            position_embedding=nn.Embedding(side * side, width),
        )
        layers = (SiglipEncoderLayer(config) for _ in range(config.num_hidden_layers - 1))
        self.encoder = _group(layers=nn.ModuleList(layers))
        self.post_layernorm = nn.LayerNorm(width, config.layer_norm_eps)

    def forward(self, signed: Tensor) -> Tensor:
        """All the pictures' features in one run."""
        table = self.embeddings.position_embedding.weight
        grid = signed.shape[2] // self.patch, signed.shape[3] // self.patch
        patches = to_patches(on_device(signed, table.device).to(table.dtype), self.patch)
        tokens = self.embeddings.patch_embedding(patches).unflatten(0, (len(signed), -1))
        tokens = tokens + table[on_device(grid_ids(grid, self._side), table.device)]
        for layer in self.encoder.layers:
            tokens = layer(tokens, None)
        features: Tensor = self.post_layernorm(tokens).flatten(0, 1)
        return features


class BagelNetwork(nn.Module):
    def __init__(self, config: BagelConfig, markers: Markers) -> None:
        super().__init__()
        self.sizes, self.markers = config, markers
        llm = Qwen2Config(**config.llm)
        vit = SiglipVisionConfig(**config.vit, attn_implementation="sdpa")
        width = llm.hidden_size
        self.language_model = _group(
            model=Decoder(llm), lm_head=nn.Linear(width, llm.vocab_size, bias=False)
        )
        self.vit_model = _group(vision_model=_VisionTower(vit, config.vit_side))
        self.connector = _group(fc1=nn.Linear(vit.hidden_size, width), fc2=nn.Linear(width, width))
        self.vit_pos_embed = _PositionTable(config.vit_side, width)
        self.latent_pos_embed = _PositionTable(config.latent_side, width)
        self.time_embedder = _group(
            mlp=nn.Sequential(nn.Linear(_TIME_FEATURES, width), nn.SiLU(), nn.Linear(width, width))
        )
        self.vae2llm, self.llm2vae = nn.Linear(PATCH_VALUES, width), nn.Linear(width, PATCH_VALUES)

    @property
    def decoder(self) -> Decoder:
        decoder: Decoder = self.language_model.model
        return decoder

    def _placed(self, values: Tensor) -> Tensor:
        like = self.latent_pos_embed.pos_embed
        return on_device(values, like.device).to(like.dtype)

    def tokens(self, ids: Sequence[int]) -> Block:
        device = self.latent_pos_embed.pos_embed.device
        embeddings = self.decoder.embed_tokens(
            on_device(torch.tensor(ids, dtype=torch.long), device)
        )
        return Block("text", self._placed(embeddings))

    def text(self, ids: Sequence[int]) -> Block:
        return self.tokens([self.markers.text_start, *ids, self.markers.text_end])

    def _framed(self, patches: Tensor) -> Tensor:
        ends = self.tokens([self.markers.picture_start, self.markers.picture_end]).embeddings
        return torch.cat([ends[:1], self._placed(patches), ends[1:]])

    def vit_block(self, features: Tensor, grid: Grid) -> Block:
        inner = functional.gelu(self.connector.fc1(self._placed(features)), approximate="tanh")
        return Block("vit", self._framed(self.connector.fc2(inner) + self.vit_pos_embed(grid)))

    def latents(self, patches: Tensor, grid: Grid, time: float) -> Block:
        timestep = torch.tensor([time], dtype=torch.float32)
        waves = get_timestep_embedding(
            timestep, _TIME_FEATURES, flip_sin_to_cos=True, downscale_freq_shift=0
        )
        embeddings = self.vae2llm(self._placed(patches))
        embeddings = embeddings + self.time_embedder.mlp(self._placed(waves))
        return Block("latents", self._framed(embeddings + self.latent_pos_embed(grid)))

    def dropped(self) -> Block:
        return Block("vit", self.tokens([]).embeddings)

    def velocity(self, hidden: Tensor, grid: Grid) -> Tensor:
        """Noise − picture, for the block with which these hidden states end."""
        predicted: Tensor = self.llm2vae(hidden[-1 - grid[0] * grid[1] : -1]).float()
        return predicted

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.language_model.lm_head(hidden).float()
        return logits


def to_latents(vae: Any, signed: Tensor) -> Tensor:
    """The posterior's mean, where Bagel's own code samples it. That lets it be cached."""
    mean = vae.encode(signed.to(vae.device, vae.dtype)).latent_dist.mode()
    return to_patches(_SCALE * (mean - _SHIFT), LATENT_PATCH)


def from_latents(vae: Any, patches: Tensor, grid: Grid) -> Tensor:
    latents = from_patches(patches, grid, LATENT_PATCH) / _SCALE + _SHIFT
    signed: Tensor = vae.decode(latents.to(vae.device, vae.dtype)).sample.float()
    return signed


def vae_encode(vae: Any, pixels: Tensor) -> Tensor:
    return to_latents(vae, to_signed(pixels))


def vae_decode(vae: Any, patches: Tensor, grid: Grid) -> Image.Image:
    if not patches.isfinite().all():
        raise FloatingPointError("the latents are not finite")
    signed = from_latents(vae, patches, grid)
    levels = (255 * (signed / 2 + 0.5).clamp(0, 1)).to(torch.uint8)
    return Image.fromarray(rearrange(levels, "1 rgb y x -> y x rgb").cpu().numpy())
