import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.models.devices import DevicePlacement
from visplan.models.editors.builtin.editor import BuiltinEditor
from visplan.models.editors.builtin.networks import STORED_NAMES, LoopedEditorModel
from visplan.models.editors.builtin.pictures import View, board_view, measure_gap, with_pen
from visplan.models.editors.builtin.settings import Architecture, Objective, Sampler
from visplan.models.editors.flow import FlowObjective
from visplan.models.interface import Reply, Request
from visplan.models.loading import SHIPPED_FOLDER, ModelSource
from visplan.models.settings import LoraSettings

EXAMPLES = list(generated(shape="square,hexagon,circle", size="3,5", count=1, cell_px=10))
REQUESTS = [Request(example.image, example.prompt, seed) for seed, example in enumerate(EXAMPLES)]


def random_editor(**architecture):
    torch.manual_seed(0)
    editor = BuiltinEditor.create(Architecture(width=8, **architecture))
    torch.nn.init.normal_(editor.network.head.weight, std=0.3)
    editor.configure_sampler({"steps": 3, "loops": 2})
    return editor


def pixels(editor, requests=REQUESTS):
    return np.concatenate([np.ravel(reply.answer) for reply in editor.answer(requests)]).astype(int)


def samples_for(editor):
    prepare = editor.preparer()
    return [
        prepare(request, Reply(e.target_image))
        for request, e in zip(REQUESTS, EXAMPLES, strict=True)
    ]


@pytest.mark.parametrize("architecture", [{}, {"pen": True}, {"block": "board", "patch": 6}])
@pytest.mark.parametrize(
    "sampler",
    [{}, {"most_loops": 12, "still": 0.2}, {"most_loops": 12, "still": 0.4, "watch": "drawing"}],
)
def test_batched_equals_single(architecture, sampler):
    editor = random_editor(**architecture)
    editor.configure_sampler(sampler)
    singly = np.concatenate([pixels(editor, [request]) for request in REQUESTS])
    assert np.abs(pixels(editor) - singly).max() <= 2
    samples = samples_for(editor)
    torch.testing.assert_close(editor(samples, 5), sum(editor([sample], 5) for sample in samples))


def test_attempts_differ_and_repeat_under_one_seed():
    editor, image = random_editor(), EXAMPLES[0].image
    first, again, other = (pixels(editor, [Request(image, "", seed)]) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_pure_noise_tells_the_network_nothing_of_the_answer():
    editor = random_editor()
    editor.objective = Objective(time_mean=100)
    assert not any(sample.tensors["hint"].any() for sample in samples_for(editor))
    editor.objective = Objective(time_mean=-100)
    for sample in samples_for(editor):
        torch.testing.assert_close(sample.tensors["hint"], sample.tensors["change"])


@pytest.mark.parametrize(("settings", "median"), [({}, 0.97), ({"time": "uniform"}, 0.5)])
def test_the_time_distribution_is_a_setting(settings, median):
    generator = torch.Generator().manual_seed(0)
    times = [FlowObjective(**settings).draw_time(generator) for _ in range(2000)]
    assert np.median(times) == pytest.approx(median, abs=0.03)


def test_looped_weights_get_gradients_under_autocast_after_loops_without():
    editor = random_editor()
    with torch.autocast("cpu", torch.bfloat16):
        loss = editor(samples_for(editor), step_seed=3)
    loss.backward()
    assert all(parameter.grad.any() for parameter in editor.parameters())


@pytest.mark.parametrize("shape", ["square", "hexagon", "triangle", "circle"])
@pytest.mark.parametrize("cell_px", [12, 32, 90])
def test_the_scale_is_read_from_the_pixels(shape, cell_px):
    examples = generated(shape=shape, size=6, count=5, cell_px=cell_px)
    gaps = [measure_gap(example.image) for example in examples]
    assert np.median(gaps) == pytest.approx(0.86 * cell_px, rel=0.06)


@pytest.mark.parametrize("style", ["plain", "varied"])
@pytest.mark.parametrize("cell_px", [16, 45])
def test_a_boards_cells_are_counted_from_the_pixels(style, cell_px):
    for example in generated("queens", size="4,7,9", count=3, cell_px=cell_px, style=style):
        assert board_view(example.image, patch=1).size == (example.size, example.size)


@pytest.mark.parametrize("watch", ["state", "drawing"])
def test_looping_ends_at_rest_or_at_the_limit(watch):
    def drawn(**sampler):
        editor = random_editor()
        editor.configure_sampler({"steps": 1, "watch": watch, **sampler})
        return pixels(editor)

    assert (drawn(most_loops=10, still=1e3) == drawn(loops=2)).all()
    assert (drawn(most_loops=10, still=1e-9) == drawn(loops=10)).all()
    assert (drawn(loops=2) != drawn(loops=10)).any()


def board_drawn(strength, requests=REQUESTS, **sampler):
    """By a network whose strokes are all about that strong."""
    editor = random_editor(block="board", patch=6, random_start=True, pen=True)
    torch.nn.init.ones_(editor.network.pen_ink)
    torch.nn.init.normal_(editor.network.head.weight, std=0.03)
    torch.nn.init.constant_(editor.network.head.bias, strength)
    editor.configure_sampler({"steps": 1, "most_loops": 2, "pen_down": strength, **sampler})
    return pixels(editor, requests)


@pytest.mark.parametrize(
    ("strength", "still", "restarts"), [(0.9, 1e3, False), (0.9, 1e-9, True), (0.5, 1e3, True)]
)
def test_only_a_board_that_moves_or_is_faint_starts_again(strength, still, restarts):
    again = board_drawn(strength, still=still, restarts=2)
    assert (again != board_drawn(strength, still=still)).any() == restarts
    noisy = {"still": still, "restarts": 2, "restart_noise": 1}
    assert (board_drawn(strength, **noisy) != again).any() == restarts
    singly = np.concatenate([board_drawn(strength, [request], **noisy) for request in REQUESTS])
    assert np.abs(board_drawn(strength, **noisy) - singly).max() <= 2


@pytest.mark.parametrize(("sure", "is_speck_drawn"), [(None, True), (0.7, False)])
def test_a_faint_stroke_is_drawn_only_where_it_joins_a_sure_one(sure, is_speck_drawn):
    strokes, paper = torch.zeros(20, 20, 1), Image.new("RGB", (20, 20), "white")
    strokes[2:4, :5], strokes[2:4, 5:], strokes[12:14, 5:] = 2, 1.2, 1.2
    view, pale_pen = View((0, 0, 20, 20), (20, 20)), torch.full((3,), 0.5)
    drawn = with_pen(paper, view, strokes, 1, pale_pen, Sampler(pen_sure=sure))
    assert drawn.getpixel((2, 2)) == (0, 0, 0)
    assert drawn.getpixel((15, 2))[0] < 50
    assert (drawn.getpixel((15, 12))[0] < 50) == is_speck_drawn


def test_a_few_steps_warm_up_for_longer():
    depths = np.array(
        list(map(Objective(warm_loops=4, rare_warm_loops=99).draw_warm_loops, range(2000)))
    )
    assert (depths > 4).mean() == pytest.approx(0.095, abs=0.02)
    assert (depths.min(), depths.max()) == (0, 99)
    assert max(map(Objective(warm_loops=4).draw_warm_loops, range(2000))) == 4


def test_an_answer_has_the_puzzles_size_and_an_untrained_editor_changes_nothing():
    example = generated(size="4x7", count=1, cell_px=47)[0]
    [reply] = BuiltinEditor.create(Architecture()).answer([Request(example.image, "", 0)])
    assert reply.answer.tobytes() == example.image.tobytes()


def test_an_adapter_reloads_in_plain_diffusers_with_its_alpha(tmp_path):
    editor = random_editor()
    editor.save(tmp_path / "base")
    base = pixels(editor)
    editor.add_adapter(LoraSettings(rank=2, alpha=6))
    for parameter in editor.trainable().values():
        torch.nn.init.normal_(parameter, std=0.05)
    editor.save_adapter(tmp_path / "adapter")

    plain = LoopedEditorModel.from_pretrained(tmp_path / "base")
    plain.load_lora_adapter(
        tmp_path / "adapter",
        prefix=None,
        use_safetensors=True,
        weight_name="pytorch_lora_weights.safetensors",
    )
    merged = BuiltinEditor.load(tmp_path / "base", DevicePlacement())
    merged.load_adapter(tmp_path / "adapter")
    merged.merge_adapter()
    for reloaded in (BuiltinEditor(plain), merged):
        reloaded.sampler = editor.sampler
        assert np.abs(pixels(reloaded) - pixels(editor)).max() <= 2
    assert np.abs(base - pixels(editor)).max() > 20


@pytest.mark.parametrize("name", ["visplan-maze", "visplan-queens", "visplan-maze-v1"])
def test_a_networks_parts_keep_their_stored_names_and_weights(name):
    network = ModelSource(name).load().model.network
    stored = load_file(SHIPPED_FOLDER / name / "diffusion_pytorch_model.safetensors")
    torch.testing.assert_close(dict(network.named_parameters()), stored, rtol=0, atol=0)
    assert torch.equal(network.stem.weight, stored[f"{STORED_NAMES['stem']}.weight"])


@pytest.mark.parametrize("name", ["visplan-maze", "visplan-queens"])
def test_a_larger_target_is_shrunk_and_not_cropped(name):
    prepare = ModelSource(name).load().model.preparer()
    (example,) = generated(name.removeprefix("visplan-"), size=5, count=1, cell_px=24)
    request, target = Request(example.image, "", 0), example.target_image
    larger = target.resize((2 * target.width, 2 * target.height), Image.Resampling.NEAREST)
    own, shrunk = (prepare(request, Reply(each)).tensors["change"] for each in (target, larger))
    assert (own - shrunk).norm() < 0.2 * own.norm()


def test_a_state_goes_on_only_in_the_next_step_of_a_repeated_sample():
    editor = random_editor()
    samples = samples_for(editor)[:2]
    fresh = editor(samples, 0)
    editor.after_optimizer_step(repeats=1)
    with torch.no_grad():  # as in validation
        assert editor(samples, 0) == fresh
    editor.after_optimizer_step(repeats=2)
    assert editor.training_state() == {}

    editor(samples, 0)
    editor.after_optimizer_step(repeats=2)
    resumed = random_editor()
    resumed.load_training_state(editor.training_state())
    assert resumed(samples, 0) == editor(samples, 0) != fresh


def test_a_misspelt_lora_target_is_refused():
    with pytest.raises(UserError, match="Did you mean 'spread'"):
        random_editor().add_adapter(LoraSettings(targets="look,spred"))
