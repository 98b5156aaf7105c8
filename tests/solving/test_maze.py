"""How `solve` reads a maze, and which lines it lets pass. The model runs only where it is named."""

import io

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

from tests.helpers import generated
from visplan.common.errors import UserError
from visplan.models.editors.builtin.cutter import Distances
from visplan.models.editors.builtin.networks import Strip
from visplan.models.editors.builtin.windows import Neighbours
from visplan.puzzles import verify
from visplan.solving.maze import find_maze
from visplan.solving.maze.view import View
from visplan.solving.puzzle import BrokenRuleError
from visplan.solving.solver import PictureSolver

# It has a loop in its lower right, and one opening at the top and one at the bottom.
ROWS = """
#.#########
#...#.....#
###.#.###.#
#...#...#.#
#.#####.#.#
#.........#
#.###.###.#
#...#.#.#.#
###.#.#.#.#
#...#.....#
#######.###
""".split()
WALLS = np.array([[letter == "#" for letter in row] for row in ROWS])
ROUTE = [(1, 0), (1, 1), (3, 1), (3, 3), (1, 3), (1, 5), (5, 5), (5, 9), (7, 9), (7, 10)]
BLOCK, MARGIN = 12, 30


@pytest.fixture(scope="module")
def solver():
    return PictureSolver()


def pixel_maze(walls=WALLS):
    return Image.fromarray(np.where(walls, 0, 255).astype(np.uint8)).convert("RGB")


def block_maze(walls=WALLS, block=BLOCK):
    enlarged = pixel_maze(walls.repeat(block, axis=0).repeat(block, axis=1))
    return ImageOps.expand(enlarged, MARGIN, "white")


def middle(x, y, block=BLOCK):
    return MARGIN + block * x + block // 2, MARGIN + block * y + block // 2


def with_walls(*places):
    walls = WALLS.copy()
    for x, y in places:
        walls[y, x] = True
    return walls


def with_dots(picture, *places):
    for place, colour in zip(places, ("red", "green", "blue"), strict=False):
        ImageDraw.Draw(picture).circle(middle(*place), 4, colour)
    return picture


def judged(picture, *lines, block=BLOCK):
    """Draws lines through the middles of blocks, as a model would, and has them checked."""
    maze = find_maze(picture, None)
    attempt = next(maze.attempts())
    drawing = attempt.picture.copy()
    for line in lines:
        points = np.array([[middle(*place, block) for place in line]], float)
        in_view = cv2.perspectiveTransform(points, maze.reading.view.matrix)[0]
        ImageDraw.Draw(drawing).line(list(map(tuple, in_view)), "blue", 5, joint="curve")
    return maze.checked(attempt, drawing)


def ends_in(picture):
    """Returns the two ends in the picture's own pixels, with the upper one first."""
    maze = find_maze(picture, None)
    points = np.array([[end.point for end in maze.ends]], float)
    in_picture = cv2.perspectiveTransform(points, np.linalg.inv(maze.reading.view.matrix))[0]
    return in_picture[np.argsort(in_picture[:, 1])]


def line_maze(margin=60):
    """Returns the maze with thin walls. The block at x, y lies at margin + 15 * (x, y)."""
    picture = Image.new("RGB", (2 * margin + 15 * (len(WALLS) - 1) + 1,) * 2, "white")
    for y, x in np.argwhere(WALLS):
        if (x + y) % 2:
            reach = np.array((15, 0) if x % 2 else (0, 15))
            centre = margin + 15 * np.array((x, y))
            ImageDraw.Draw(picture).line([*(centre - reach), *(centre + reach)], "black", 3)
    return picture


def changed(before, after):
    return np.abs(np.asarray(after, int) - np.asarray(before)).max(axis=2) > 40


def test_a_right_line_is_written_without_its_specks():
    picture = block_maze()
    ink = changed(picture, judged(picture, ROUTE, [(7, 1), (8, 1)]))
    assert ndimage.label(ink)[1] == 1
    assert all(ink[middle(*place)[::-1]] for place in ROUTE)


@pytest.mark.parametrize(
    ("lines", "rule"),
    [
        ([], "drew no line"),
        ([ROUTE[:5], ROUTE[5:]], "does not join"),
        ([ROUTE[:-3]], "does not join"),
        ([[(1, 0), (1, 5), *ROUTE[6:]]], "crosses a wall"),
        ([[(1, 0), (1, -1), (11, -1), (11, 11), (7, 11), (7, 10)]], "around the outside"),
        ([ROUTE, [(1, 5), (1, 7), (3, 7)]], "has a branch"),
        ([ROUTE, [(5, 5), (9, 5), (9, 9), (7, 9)]], "has a loop"),
    ],
)
def test_a_wrong_line_is_refused_by_the_rule_that_it_breaks(lines, rule):
    with pytest.raises(BrokenRuleError, match=rule):
        judged(block_maze(), *lines)


def test_a_wall_that_cleaning_lost_is_found_in_the_picture_itself():
    picture = block_maze(block=50)
    judged(picture, ROUTE, block=50)
    x, y = middle(3, 2, 50)
    ImageDraw.Draw(picture).line((x - 30, y, x + 30, y), "#888888", 1)
    with pytest.raises(BrokenRuleError, match="thin or faint wall"):
        judged(picture, ROUTE, block=50)


@pytest.mark.parametrize("colour", ["red", "blue", "green"])
def test_a_thin_wall_beside_a_filled_cell_is_a_wall(colour):
    picture = Image.new("RGB", (221, 221), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((10, 10, 60, 60), "orange")
    draw.rectangle((60, 160, 110, 210), colour)
    draw.rectangle((10, 10, 210, 210), outline="black")
    for wall in (60, 10, 60, 110), (60, 210, 60, 160, 160, 160), (110, 160, 110, 60, 160, 60):
        draw.line(wall, "black")
    maze = find_maze(picture, None)
    attempt = next(maze.attempts())

    def drawn(*points):
        drawing = attempt.picture.copy()
        in_view = cv2.perspectiveTransform(np.array([points], float), maze.reading.view.matrix)[0]
        ImageDraw.Draw(drawing).line(list(map(tuple, in_view)), "blue", 9, joint="curve")
        return drawing

    around = (35, 135), (85, 135), (85, 35), (185, 35), (185, 185)
    maze.checked(attempt, drawn((35, 35), *around, (85, 185)))
    with pytest.raises(BrokenRuleError, match="crosses a"):
        maze.checked(attempt, drawn((35, 35), (35, 185), (85, 185)))


def test_the_model_is_shown_the_same_whatever_was_drawn_before():
    maze = find_maze(block_maze(), None)
    first = [attempt.picture.tobytes() for attempt in maze.attempts()]
    for attempt, shown in zip(maze.attempts(), first, strict=True):
        assert attempt.picture.tobytes() == shown
        with pytest.raises(BrokenRuleError):
            maze.checked(attempt, attempt.picture)


CLOSED = with_walls((1, 0), (7, 10))
CUT = with_walls((1, 0), (7, 10), (3, 2))


@pytest.mark.parametrize(
    ("picture", "cause"),
    [
        (block_maze(with_walls((3, 2))), "no route"),
        (pixel_maze(with_walls((3, 2))), "no route"),
        # The walls of this one join the two marks, as if they were its corridors.
        (with_dots(block_maze(CUT), (1, 1), (9, 9)), "no route"),
        (block_maze(CLOSED), "no openings in the outer wall and no marks"),
        (block_maze(with_walls((1, 0))), "1 opening"),
        (with_dots(block_maze(CLOSED), (1, 1), (9, 9), (9, 1)), "3 marks"),
        (judged(block_maze(), ROUTE), "drawn already"),
    ],
)
def test_a_maze_without_an_answer_is_refused_with_the_cause(picture, cause):
    with pytest.raises(UserError, match=cause):
        find_maze(picture, None)


def test_a_maze_that_is_too_large_is_refused_with_the_limit():
    walls = np.ones((501, 501), bool)
    walls[1::2, 1::2] = walls[1, 1:-1] = walls[1:-1, 1] = False
    goes_up = np.random.default_rng(0).random((249, 249)) < 0.5
    walls[2:-1:2, 3::2], walls[3::2, 2:-1:2] = ~goes_up, goes_up
    with pytest.raises(UserError, match=r"too large. The limit is [\d,]+ cells"):
        find_maze(pixel_maze(walls), None)


def test_other_figures_are_no_mazes():
    noise = np.random.default_rng(0).random((29, 29)) < 0.5
    text, frame = Image.new("RGB", (200, 120), "white"), Image.new("RGB", (90, 90), "white")
    ImageDraw.Draw(text).text((10, 10), "Solve the maze\n" * 4, "black", font_size=20)
    ImageDraw.Draw(frame).rectangle((10, 10, 80, 80), outline="black", width=2)
    ImageDraw.Draw(frame).line((45, 0, 45, 90), "white", 12)
    sudoku = generated("sudoku", size=4, count=1, cell_px=30)[0].image
    for picture in block_maze(noise, 4), text, frame, sudoku:
        assert find_maze(picture, None) is None


@pytest.mark.parametrize("is_inverted", [False, True])
def test_corridors_of_one_pixel_are_painted_pixel_by_pixel(solver, is_inverted):
    picture = ImageOps.invert(pixel_maze()) if is_inverted else pixel_maze()
    ink = changed(picture, solver.solve(picture).picture)
    assert not (ink & WALLS).any()
    assert ndimage.label(ink)[1] == 1
    assert ink[0, 1]
    assert ink[10, 7]
    assert not ink[7:10, 1:4].any()


def test_the_pictures_edge_may_stand_for_the_outer_wall():
    picture = pixel_maze(WALLS[1:-1, 1:-1])
    picture.putpixel((0, 0), (0, 200, 0))
    picture.putpixel((8, 8), (255, 0, 0))
    assert ends_in(picture).astype(int).tolist() == [[0, 0], [8, 8]]


def test_thin_walls_may_lack_an_outer_one_too():
    picture = line_maze(margin=0).crop((4, 4, 147, 147))
    ImageDraw.Draw(picture).circle((11, 11), 7, "green")
    ImageDraw.Draw(picture).circle((131, 131), 7, "red")
    assert ends_in(picture) == pytest.approx(np.array([(11, 11), (131, 131)]), abs=3)


@pytest.mark.parametrize("drawing", ["disc", "word"])
def test_a_drawing_in_a_notch_of_the_outer_wall_makes_no_openings(drawing):
    picture = line_maze()
    draw = ImageDraw.Draw(picture)
    # The notch takes the place of the four cells in the upper right, and has the entrance.
    draw.line((60, 60, 90, 60), "black", 3)
    draw.rectangle((152, 50, 220, 118), "white")
    draw.line((150, 60, 150, 120, 180, 120), "black", 3)
    if drawing == "disc":
        draw.circle((180, 88), 13, "black")
    else:
        draw.text((160, 88), "START", "black", font_size=12)
    assert ends_in(picture) == pytest.approx(np.array([(195, 130), (165, 195)]), abs=15)


def test_a_fold_in_the_outer_wall_is_no_opening():
    example = generated(size=12, count=1, cell_px=20, style="printed", marks="gaps", wear="none")[0]
    plain = ImageOps.expand(example.image, 60, example.image.getpixel((0, 0)))
    rows, columns = np.nonzero(np.asarray(plain.convert("L")) < 128)
    left, top = columns.min(), rows.min()
    folded = plain.copy()
    for y in top + 60, top + 90:
        ImageDraw.Draw(folded).line((left - 45, y, left + 1, y), plain.getpixel((left + 1, y)), 3)
    assert len(find_maze(folded, None).reading.layout.openings) == 3
    assert ends_in(folded) == pytest.approx(ends_in(plain), abs=5)


@pytest.mark.parametrize("degrees", [0, 10])
def test_cut_corners_do_not_tilt_a_maze(degrees):
    outline = np.array([[(40, 0), (400, 0), (400, 360), (360, 400), (0, 400), (0, 40)]], float)
    turned = cv2.transform(outline, cv2.getRotationMatrix2D((200, 200), degrees, 1))
    view = View.around(turned[0], margin=0, zoom=1)
    assert cv2.perspectiveTransform(turned, view.matrix) == pytest.approx(outline, abs=2)


def test_the_desk_around_a_small_sheet_is_no_wall():
    photograph = Image.new("RGB", (480, 360), (40, 42, 45))
    photograph.paste(line_maze(margin=9), (150, 90))
    noise = np.random.default_rng(0).normal(0, 4, (360, 480, 1))
    pixels = (0.9 * np.asarray(photograph) + noise).clip(0, 255).astype(np.uint8)
    expected = np.array([(174, 114), (264, 234)])
    assert ends_in(Image.fromarray(pixels)) == pytest.approx(expected, abs=10)


def test_a_banner_below_a_maze_is_no_part_of_it():
    picture = line_maze()
    ImageDraw.Draw(picture).rectangle((0, 240, 271, 271), "black")
    assert ends_in(picture) == pytest.approx(ends_in(line_maze()), abs=3)


def test_two_large_dots_in_the_walls_ink_are_the_ends():
    picture = line_maze()
    draw = ImageDraw.Draw(picture)
    draw.rectangle((59, 59, 211, 211), outline="black", width=3)
    draw.rectangle((152, 122, 208, 178), "white")
    draw.circle((75, 105), 9, "black")
    draw.circle((180, 150), 14, "black")
    assert ends_in(picture) == pytest.approx(np.array([(75, 105), (180, 150)]), abs=3)


def test_the_answer_in_a_very_small_maze_is_no_mark():
    rows = ["#g###", "#g..#", "#g###", "#ggg#", "#.#g#", "###g#"]
    colours = {"#": (0, 0, 0), ".": (255, 255, 255), "g": (0, 128, 0)}
    blocks = np.array([[colours[letter] for letter in row] for row in rows], np.uint8)
    picture = Image.fromarray(blocks.repeat(30, axis=0).repeat(30, axis=1))
    with pytest.raises(UserError, match="drawn already"):
        find_maze(ImageOps.expand(picture, MARGIN, "white"), None)


def test_a_coloured_speck_is_no_wall():
    picture = block_maze(block=30)
    x, y = middle(3, 2, 30)
    ImageDraw.Draw(picture).rectangle((x, y, x + 2, y + 2), "red")
    assert np.array_equal(
        find_maze(picture, None).corridors, find_maze(block_maze(block=30), None).corridors
    )


@pytest.mark.parametrize(("x", "wall_y"), [(135, 120), (75, 90)])
def test_a_wall_goes_on_under_a_dot_that_overlaps_it(x, wall_y):
    picture = line_maze()
    draw = ImageDraw.Draw(picture)
    draw.rectangle((59, 59, 211, 211), outline="black", width=3)
    draw.circle((195, 195), 8, "green")
    draw.circle((x, wall_y - 7), 11, "red")
    maze = find_maze(picture, None)
    places = np.array([[(x, wall_y - 7), (x, wall_y)]], float)
    middle_of_dot, on_wall = cv2.perspectiveTransform(places, maze.reading.view.matrix)[0].round()
    assert maze.corridors[int(middle_of_dot[1]), int(middle_of_dot[0])]
    assert not maze.corridors[int(on_wall[1]), int(on_wall[0])]


def test_slanted_strokes_of_colour_are_no_marks():
    picture = block_maze(CLOSED, 30)
    for place, colour in ((1, 5), "red"), ((9, 5), "green"):
        x, y = middle(*place, 30)
        ImageDraw.Draw(picture).line((x - 11, y - 11, x + 11, y + 11), colour, 4)
    with pytest.raises(UserError, match="no marks"):
        find_maze(picture, None)


def test_a_photograph_at_an_angle_and_in_a_shadow_is_solved(solver):
    example = generated(size=6, count=1, cell_px=40, style="printed", wear="none", margin=1)[0]
    width, height = example.image.size
    corners = np.float32([(0, 0), (width, 0), (width, height), (0, height)])
    tilt = cv2.getPerspectiveTransform(
        corners, np.float32([(70, 30), (400, 70), (450, 440), (20, 390)])
    )
    on_desk = cv2.warpPerspective(
        np.asarray(example.image), tilt, (480, 480), borderValue=(90, 60, 30)
    )
    down, across = np.indices((480, 480))
    light = cv2.blur(np.where(across + down > 520, 0.5, 0.95), (15, 15)) * (1 - across / 2000)
    file = io.BytesIO()
    Image.fromarray((on_desk * light[..., None]).astype(np.uint8)).save(file, "JPEG", quality=70)
    photograph = Image.open(file).convert("RGB")

    ink = changed(photograph, solver.solve(photograph).picture).astype(np.uint8)
    upright = cv2.warpPerspective(255 * ink, np.linalg.inv(tilt), (width, height))
    answer = example.image.copy()
    answer.paste("blue", mask=Image.fromarray(upright))
    assert verify(example, answer).solved


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": "hexagon", "size": 4, "style": "printed", "marks": "arrows"},
        {"shape": "circle", "size": 4, "style": "printed", "marks": "gaps", "paper": "dark"},
        {"size": 7, "style": "printed", "marks": "gaps", "loops": 0.2},
        {"size": 5, "style": "diffthinker"},
    ],
)
def test_the_tasks_own_verifier_accepts_what_is_written(solver, settings):
    example = generated(count=1, cell_px=28, **settings)[0]
    assert verify(example, solver.solve(example.image).picture).solved


def test_a_wall_that_shows_between_the_arms_of_a_cross_is_a_wall(solver):
    shapes = "square,hexagon,triangle,circle"
    example = generated(size=7, count=4, cell_px=24, style="varied", shape=shapes)[0]
    assert verify(example, solver.solve(example.image).picture).solved


def test_a_light_path_with_marks_on_it_is_not_taken_for_a_wall():
    picture = Image.new("RGB", (330, 190), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((2, 14, 327, 165), "black")
    for box in (32, 29, 97, 58), (32, 29, 64, 104), (32, 89, 295, 104), (262, 44, 295, 149):
        draw.rectangle(box, "white")
    draw.rectangle((32, 29, 64, 43), "lime")
    draw.rectangle((262, 135, 295, 149), "red")
    assert not find_maze(picture, None).reading.is_inverted


def test_the_letters_of_a_coloured_word_are_not_two_ends():
    picture = block_maze(CLOSED, 30)
    x, y = middle(5, 5, 30)
    for left in x - 10, x + 2:
        ImageDraw.Draw(picture).rectangle((left, y - 6, left + 7, y + 6), "red")
    with pytest.raises(UserError, match="1 mark"):
        find_maze(picture, None)


def test_the_cutters_tiny_weights_make_no_false_end_over_many_loops():
    distances = Distances(4, 4).requires_grad_(False)
    for weights in distances.parameters():
        weights.zero_()
    distances.send.weight[:2] = distances.receive.weight[:, :2] = torch.eye(2)
    # Each step costs 1, and only the first patch is an end. The third message is always a wall's.
    distances.edges_out.bias[2::8] = distances.floor_out.bias[:] = 6
    distances.floor_out.weight[:, 0] = -20
    distances.receive.weight[:, 2] = -0.01
    features = torch.zeros(30, 4)
    features[0, 0] = 1
    links = Neighbours.of(Strip([features[None]], torch.device("cpu")))
    state = distances.settle_far(features, links, 200)
    assert state[:, 0].tolist() == pytest.approx(range(0, -30, -1), abs=0.01)


def test_a_line_of_pixels_turns_a_corner_behind_its_opening(solver):
    walls = with_walls((1, 0), (7, 10))
    walls[0, 2] = walls[10, 6] = False
    picture = pixel_maze(walls)
    ink = changed(picture, solver.solve(picture).picture)
    assert ndimage.label(ink)[1] == 1
    assert not (ink & walls).any()
