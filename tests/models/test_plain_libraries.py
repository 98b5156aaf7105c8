"""Our adapters in a process that has diffusers and peft, and no visplan."""

import re

import pytest
import torch
from PIL import Image

from tests.helpers import python
from tests.models.editors import LATENT, REQUESTS, apart, randomise, samples_for, tiny
from visplan.common.pictures import as_rgb
from visplan.models.editors.janus.editor import Objective
from visplan.models.settings import LoraSettings

SCRIPT = """
import gc; gc.disable()
import sys, torch, diffusers, peft, transformers
from PIL import Image
for family, snippet in {snippets}.items():
    pipeline = diffusers.DiffusionPipeline.from_pretrained(family + "/base")
    pipeline.load_lora_weights(family, weight_name="pytorch_lora_weights.safetensors")
    torch.manual_seed(0)
    given = dict(pipeline=pipeline, image=Image.open("puzzle.png"), prompt={prompt!r})
    exec(snippet, given)
    given["answer"].save(family + "/answer.png")

base = transformers.JanusForConditionalGeneration.from_pretrained("janus/base")
inner = peft.PeftModel.from_pretrained(base, "janus").model.model
states = inner.language_model(inputs_embeds=torch.load("inputs.pt")).last_hidden_state
torch.save(inner.generation_head(states[0, -1]), "logits.pt")
assert "visplan" not in sys.modules
"""


def adapt(editor, folder, alpha):
    editor.add_adapter(LoraSettings(rank=2, alpha=alpha))
    randomise(editor)
    editor.save_adapter(folder)


@pytest.mark.slow
def test_adapters_give_our_pictures_in_plain_diffusers_and_our_logits_in_plain_peft(tmp_path):
    request, ours, snippets = REQUESTS[0], {}, {}
    for family in LATENT:
        editor = tiny(family, tmp_path / family / "base")
        editor.configure_sampler({"steps": 2, "guidance": 1})
        base = editor.answer([request])
        adapt(editor, tmp_path / family, alpha=40)
        ours[family] = editor.answer([request])
        assert apart(base, ours[family]) > 10
        note = editor.stock_pipeline_note(editor.sampler.model_dump())  # as on the model card
        snippets[family] = re.search(r"(?s)```python\n(.*?)```", note)[1]
    request.image.save(tmp_path / "puzzle.png")

    janus = tiny("janus", tmp_path / "janus/base")
    janus.objective = Objective(condition_dropout=0)
    sample = samples_for(janus)[0]
    base_logits = janus.teacher_forced([sample])[0][0, 0]
    adapt(janus, tmp_path / "janus", alpha=6)
    inputs = janus.embed(sample.details["opening"], sample.tensors["source"])
    torch.save(inputs[None], tmp_path / "inputs.pt")

    python("-c", SCRIPT.format(snippets=snippets, prompt=request.prompt), cwd=tmp_path)
    for family in LATENT:
        assert apart(ours[family], [as_rgb(Image.open(tmp_path / family / "answer.png"))]) <= 1, (
            family
        )
    theirs = torch.load(tmp_path / "logits.pt")
    torch.testing.assert_close(janus.teacher_forced([sample])[0][0, 0], theirs)
    assert (theirs - base_logits).abs().max() > 1e-3
