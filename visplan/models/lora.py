"""Which layers an adapter goes on."""

from collections.abc import Callable, Sequence

from peft import LoraConfig
from torch import nn

from visplan.common.errors import UserError, suggestion
from visplan.models.settings import LoraSettings


def lora_config(
    network: nn.Module,
    lora: LoraSettings,
    default_targets: Sequence[str],
    is_reached: Callable[[str], bool] = lambda _: True,
) -> LoraConfig:
    """A target is the end of a layer's name. Layers that the loss does not reach get no adapter."""
    kinds = nn.Linear | nn.Conv2d
    layers = [n for n, it in network.named_modules() if isinstance(it, kinds) and is_reached(n)]
    chosen = []
    for target in lora.targets or default_targets:
        # peft is content when any one target matches.
        matches = [name for name in layers if f".{name}".endswith(f".{target}")]
        if not matches:
            hint = suggestion(target, {name.rpartition(".")[2] for name in layers})
            raise UserError(f"lora.targets: the model has no layer '{target}'. {hint}")
        chosen += matches
    return LoraConfig(r=lora.rank, lora_alpha=lora.alpha or lora.rank, target_modules=chosen)


def check_complete(report: dict[str, Sequence[str]], what: object) -> None:
    """The libraries only warn of missing weights, and leave them random."""
    if odd := sorted(report["missing_keys"]):
        raise UserError(f"The weights in {what} lack {len(odd)} that its config needs: {odd[0]}, …")
