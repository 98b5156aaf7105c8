"""`visplan export`."""

from pathlib import Path
from typing import Literal

from visplan.cli.options import Split
from visplan.common.errors import UserError


def export(
    run: Path,
    /,
    *,
    out: Path | None = None,
    hub: str | None = None,
    format: Literal["comfyui", "diffsynth", "folders", "messages", "verl"] | None = None,
    split: Split | None = None,
    merge: bool = False,
    public: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a model with its card to a folder or to the Hub, or hand on a dataset.

    Args:
        run: A finished run's folder, one of its checkpoints, or a folder that `visplan generate`
            wrote. With a --format for data, any data that a config can train on.
        out: The folder to write.
        hub: USER/NAME on the Hugging Face Hub. The token comes from HF_TOKEN or `hf auth login`.
        format: comfyui writes an editor's LoRA as one file for ComfyUI and DiffSynth-Studio. The
            others write data for another trainer. diffsynth is for DiffSynth-Studio, folders for
            musubi-tuner and ai-toolkit, messages for TRL, LLaMA-Factory and ms-swift, and verl
            comes with a reward file.
        split: The split of the data to write. By default, it is train.
        merge: Merge the LoRA adapter into its base, and write the whole model in fp32.
        public: Make the repository public. By default it is private.
        overwrite: Replace an earlier export. Your own files in the folder or the repository stay.
    """
    from visplan.common.hub import is_hub_id
    from visplan.data.card import CARD, is_our_card

    if split and format in (None, "comfyui"):
        raise UserError("--split goes with --format, and only for data.")
    if format:
        if not out or hub or merge or public:
            raise UserError("--format takes --out DIR, and no --hub, --merge or --public.")
        print(_for_other_tools(run, format, out, split, overwrite))
    elif not (out or hub) or (public and not hub):
        raise UserError("Say where to: --out DIR, or --hub USER/NAME, which --public goes with.")
    elif hub and not is_hub_id(hub):
        raise UserError(f"'{hub}' is no Hub id. Write it as USER/NAME.")
    elif is_our_card(run / CARD):
        from visplan.data.folder import publish_dataset

        if out or merge or not hub:
            raise UserError(f"{run} is a dataset. It takes only --hub, or --out with a --format.")
        print(f"Pushed {publish_dataset(run, hub, public, overwrite)}")
    elif hub:
        from visplan.training.export import publish_model

        print(f"Pushed {publish_model(run, hub, out, merge, public, overwrite)}")
    elif out:
        from visplan.common.publishing import without_paths
        from visplan.training.export import export_model

        export_model(run, out, without_paths(str(out)), merge, overwrite)
        print(f"Wrote {out}")


def _for_other_tools(
    run: Path, format_name: str, out: Path, split: Split | None, overwrite: bool
) -> str:
    if format_name == "comfyui":
        from visplan.training.export_comfyui import export_comfyui

        path, usage = export_comfyui(run, out, overwrite)
        return f"Wrote {path}\n{usage}"
    from visplan.data.export import export_data

    return f"Wrote {export_data(str(run), format_name, out, split, overwrite)} examples to {out}"
