"""The `builtin-maze` family, with random weights."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers import generated, json_in
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.models.editors.builtin.gated import GatedEditorModel
from visplan.models.editors.builtin.grids import find_grid
from visplan.models.editors.builtin.lines import LineView, find_lines
from visplan.models.editors.builtin.maze_editor import Architecture, MazeEditor
from visplan.models.editors.builtin.windows import gathered, windows_of
from visplan.models.interface import Reply, Request

EXAMPLES = list(generated(shape="square,hexagon,circle", size=4, count=1, cell_px=16))
REQUESTS = [Request(example.image, example.prompt, seed) for seed, example in enumerate(EXAMPLES)]


def random_editor(**sampler):
    torch.manual_seed(0)
    editor = MazeEditor.create(Architecture(width=8, hidden=12))
    torch.nn.init.normal_(editor.network.head.weight, std=2)
    editor.configure_sampler({"steps": 2, "loops": 2} | sampler)
    return editor


def pixels(editor, requests):
    return np.concatenate([np.ravel(reply.answer) for reply in editor.answer(requests)]).astype(int)


@pytest.mark.parametrize(
    "sampler",
    [{}, {"most_loops": 12, "still": 0.5, "damping": 0.4}, {"views": 4, "early_exit": True}],
)
def test_batched_equals_single(sampler):
    editor = random_editor(**sampler)
    singly = np.concatenate([pixels(editor, [request]) for request in REQUESTS])
    assert np.abs(pixels(editor, REQUESTS) - singly).max() <= 4
    assert (singly != np.concatenate([np.ravel(example.image) for example in EXAMPLES])).any()
    pairs = zip(REQUESTS, EXAMPLES, strict=True)
    samples = [editor.preparer()(request, Reply(e.target_image)) for request, e in pairs]
    torch.testing.assert_close(editor(samples, 5), sum(editor([sample], 5) for sample in samples))


@pytest.mark.parametrize(("bias", "views"), [(-1.0, 5), (-9.0, 1), (9.0, 1)])
def test_further_views_run_only_while_strokes_are_faint(bias, views):
    editor, seen = random_editor(steps=1, views=5, early_exit=True), []
    torch.nn.init.normal_(editor.network.head.weight, std=0.1)
    torch.nn.init.constant_(editor.network.head.bias, bias)
    editor.network.head.register_forward_hook(lambda *_: seen.append(1))
    early = pixels(editor, REQUESTS[:1])
    assert len(seen) == (views + 1) // 2
    editor.configure_sampler({"views": views, "early_exit": False})
    assert np.abs(early - pixels(editor, REQUESTS[:1])).max() <= 4


def test_the_windows_gradient_is_that_of_indexing_and_settling_is_looping():
    network, tiles = (
        GatedEditorModel(width=4, hidden=6),
        [torch.rand(3, 4, 50), torch.rand(1, 2, 50)],
    )
    layout = network.lay_out(tiles)
    links = network.connections(ink := layout.join(tiles), layout)
    state, weights = torch.randn(14, 4, requires_grad=True), torch.randn(14, 36)
    plain = gathered(torch.nn.functional.pad(state, (0, 0, 0, 1)), links.table)
    ours, wanted = (
        torch.autograd.grad(w, state, weights) for w in (windows_of(state, links), plain)
    )
    torch.testing.assert_close(ours, wanted)
    given = network.conditioning(network.encode(ink, links), torch.zeros(14, 25))
    settled = network.settle(state, given, links, 5, still=0)
    torch.testing.assert_close(settled, network.iterate(state, given, links, 5))


def test_every_view_can_be_undone():
    lines = find_lines(EXAMPLES[1].image)
    for seed in range(16):
        view = LineView.random(lines, 10, 5, Draws(seed))
        plane = np.random.default_rng(seed).integers(0, 256, view.size[::-1], "uint8")
        assert (view.plane(view.patches(plane)) == plane).all()


@pytest.mark.parametrize("style", ["plain", "varied", "diffthinker", "printed"])
@pytest.mark.parametrize("cell_px", [16, 70])
def test_the_scale_is_found_whatever_the_style(style, cell_px):
    for example in generated(size=9, count=3, style=style, cell_px=cell_px):
        assert find_lines(example.image).pitch == pytest.approx(cell_px, rel=0.25)


@pytest.mark.parametrize("style", ["plain", "game", "tiles", "mixed"])
def test_a_boards_rows_and_columns_are_counted_whatever_the_style(style):
    for example in generated("queens", size="5,9", count=4, style=style, cell_px=30):
        grid = find_grid(example.image)
        assert grid.rows == grid.columns == example.size


def test_odd_pictures_get_an_answer_or_a_clear_error():
    for size in ((1, 1), (300, 2), (40, 40)):
        (reply,) = random_editor().answer([Request(Image.new("RGB", size), "", 0)])
        assert reply.answer.size == size
    with pytest.raises(UserError, match="at most 262,144"):
        random_editor(cell_px=1).answer([Request(Image.new("RGB", (600, 600)), "", 0)])


def test_it_trains_with_a_verifiers_reward(visplan):
    visplan(
        *("train", "debug/editor-rl", "out=run", "model.base=visplan-maze", "train.steps=2"),
        *("train.batch_size=8", "data.test=null", "data.validation=null", "sampler.loops=8"),
    )
    assert json_in("run/final/visplan.json")["base"]["name"] == "visplan-maze"
