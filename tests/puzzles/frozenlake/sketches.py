"""Drawings that are right or wrong by construction, and a benchmark of the verifier on them.

python -m tests.puzzles.frozenlake.sketches COUNT SEED
"""

import sys
from collections import Counter
from itertools import islice, pairwise

import networkx as nx
import numpy as np
from PIL import ImageChops, ImageDraw

from tests.disturbed import _disturbed
from tests.drawings import pick
from tests.helpers import generated
from visplan.puzzles import verify
from visplan.puzzles.frozenlake.puzzle import Lake

PENS = [(255, 0, 0)] * 5 + [(205, 35, 45), (0, 0, 255), (0, 0, 0), (200, 0, 200), (255, 120, 0)]


def ice_graph(tiles):
    """networkx is the solver that owes nothing to ours."""
    graph = nx.grid_2d_graph(len(tiles), len(tiles))
    graph.remove_nodes_from([(row, column) for row, column in graph if tiles[row][column] == "H"])
    return graph


class Sketch:
    """Each method returns a picture, or None if this map has no room for one of its kind."""

    def __init__(self, example, rng, colour=(255, 0, 0), width=0.25):
        self.image, self.rng, self.colour, self.width = example.image, rng, colour, width
        self.lake = lake = Lake.from_json(example.puzzle)
        self.graph = ice_graph(lake.tiles)
        self.path = pick(
            list(islice(nx.all_shortest_paths(self.graph, lake.start, lake.goal), 9)), rng
        )
        cells = set(np.ndindex(lake.size, lake.size))
        self.holes = sorted(cells - set(self.graph))
        self.unused = sorted(set(self.graph) - set(self.path))

    def line(self, *lines, on=None, colour=None, width=None):
        picture, cell_px = (on or self.image).copy(), self.lake.frame.cell_px
        for line in lines:
            points = ((np.array(line)[:, ::-1] + 0.5) * cell_px).ravel().tolist()
            width_px = max(2, round((width or self.width) * cell_px))
            ImageDraw.Draw(picture).line(points, colour or self.colour, width_px, "curve")
        return picture

    def along(self, first, last):
        """Returns the part of the path between two distances from its start."""
        stops = np.linspace(first, last, 2 + round(8 * (last - first)))
        steps = np.arange(len(self.path))
        return np.stack([np.interp(stops, steps, axis) for axis in np.array(self.path).T], axis=1)

    def copied(self, source, cell):
        picture, box = self.image.copy(), self.lake.frame.box
        picture.paste(self.image.crop(box(source)), box(cell)[:2])
        return picture

    def clean(self):
        return self.line(self.path)

    def wobbly(self):
        return self.line(self.path + self.rng.uniform(-0.16, 0.16, (len(self.path), 2)))

    def rounded(self):
        middles = [np.mean(step, axis=0) for step in pairwise(self.path)]
        return self.line([self.path[0], *middles, self.path[-1]])

    def thick(self):
        return self.line(self.path, width=self.rng.uniform(0.35, 0.6))

    def dashed(self):
        moves = len(self.path) - 1
        return self.line(*(self.along(at, at + 0.4) for at in np.arange(0, moves - 0.3, 0.6)))

    def between_marks(self):
        return self.line(self.along(0.3, len(self.path) - 1.3))

    def through_hole(self):
        if not self.holes:
            return None
        hole, whole = pick(self.holes, self.rng), nx.grid_2d_graph(self.lake.size, self.lake.size)
        ways = (nx.shortest_path(whole, hole, end) for end in (self.lake.start, self.lake.goal))
        return self.line(*ways)

    def gap(self):
        moves = len(self.path) - 1
        if moves < 3:
            return None
        middle = self.rng.uniform(1.2, moves - 1.2)
        return self.line(self.along(0, middle - 0.4), self.along(middle + 0.4, moves))

    def stops_short(self):
        return self.line(self.path[:-1]) if len(self.path) > 2 else None

    def starts_late(self):
        return self.line(self.path[1:]) if len(self.path) > 2 else None

    def overshoots(self):
        beyond = [cell for cell in self.graph[self.lake.goal] if cell not in self.path]
        return self.line([*self.path, beyond[0]]) if beyond else None

    def longer(self):
        for step in self.rng.permutation(len(self.path) - 1):
            graph = nx.restricted_view(self.graph, [], [tuple(self.path[step : step + 2])])
            if nx.has_path(graph, self.lake.start, self.lake.goal):
                path = nx.shortest_path(graph, self.lake.start, self.lake.goal)
                if len(path) > len(self.path):
                    return self.line(path)
        return None

    def _spur(self):
        spurs = [(a, b) for a in self.path[1:-1] for b in self.graph[a] if b not in self.path]
        return pick(spurs, self.rng) if spurs else None

    def branch(self):
        spur = self._spur()
        return spur and self.line(self.path, spur)

    def pale_branch(self):
        spur, pale = self._spur(), tuple(level + (255 - level) * 3 // 5 for level in self.colour)
        return spur and self.line(self.path, on=self.line(spur, colour=pale))

    def second_pen(self):
        spur = self._spur()
        if spur is None or len(self.path) < 5:
            return None
        return self.line(self.path, on=self.line(spur, colour=(0, 110, 0), width=0.25))

    def diagonal(self):
        for at, (before, after) in enumerate(zip(self.path, self.path[2:], strict=False), 1):
            if before[0] != after[0] and before[1] != after[1]:
                return self.line(self.path[:at] + self.path[at + 1 :])
        return None

    def flooded(self):
        return self.line(*self.graph.edges, width=0.5) if len(self.unused) > 3 else None

    def _changed(self, sources, cells):
        if not (sources and cells):
            return None
        return self.line(self.path, on=self.copied(sources[0], pick(cells, self.rng)))

    def hole_erased(self):
        return self._changed(self.unused, self.holes)

    def hole_added(self):
        return self._changed(self.holes, self.unused)

    def second_goal(self):
        return self._changed([self.lake.goal], self.unused)

    def goal_erased(self):
        return self._changed(self.unused, [self.lake.goal])

    def start_erased(self):
        return self._changed(self.unused, [self.lake.start])


RIGHT = ("clean", "wobbly", "rounded", "thick", "dashed", "between_marks")
WRONG = {
    "through_hole": "through_hole",
    "gap": "gap",
    "stops_short": "wrong_end",
    "starts_late": "wrong_start",
    "overshoots": "wrong_end",
    "longer": "not_shortest",
    "branch": "stray_branch",
    "pale_branch": "stray_branch",
    "second_pen": "foreign_marks",
    "diagonal": "diagonal_step",
    "flooded": "stray_branch",
    "hole_erased": "hole_erased",
    "hole_added": "hole_added",
    "second_goal": "mark_changed",
    "goal_erased": "mark_changed",
    "start_erased": "mark_changed",
}


def case(example, is_right, rng, is_disturbed=True):
    """Returns a drawing in a random pen, its kind, and what was then done to it."""
    sketch = Sketch(example, rng, pick(PENS, rng), pick([0.12, 0.18, 0.25, 0.25], rng))
    drawing = None
    while drawing is None:
        kind = pick(list(RIGHT if is_right else WRONG), rng)
        drawing = getattr(sketch, kind)()
    if not is_disturbed:
        return drawing, kind, []
    # A crop must spare the answer and its fault.
    changes = (ImageChops.difference(one, example.image) for one in (drawing, sketch.clean()))
    essential = ImageChops.lighter(*changes).convert("L").point(lambda level: 255 * (level > 8))
    drawing, done = _disturbed(drawing, essential.reduce(3), rng)
    return drawing, kind, done


def random_example(seed, index):
    rng = np.random.default_rng([seed, index])
    settings = {
        "size": pick([3, 4, 5, 6, 8, 12, 16, 16, 32], rng),
        "style": pick(["plain", "diffthinker"], rng),
        "holes": pick([0.2, 0.2, 0.35], rng),
    }
    return generated("frozenlake", "validation", count=1, seed=seed + index, **settings)[0]


def run(examples, seed, each=4):
    """Returns the counts of right and wrong drawings by their verdicts, and the mistakes."""
    counts, mistakes = Counter(), []
    for index, example in enumerate(examples):
        for attempt in range(each):
            is_right = attempt % 2 == 0
            rng = np.random.default_rng([seed, index, attempt])
            drawing, kind, done = case(example, is_right, rng)
            verdict = verify(example, drawing)
            counts["right" if is_right else "wrong", verdict.solved] += 1
            if verdict.solved != is_right:
                mistakes.append(f"{index}.{attempt}: {kind}, {'+'.join(done)}: {verdict.reason}")
    return counts, mistakes


if __name__ == "__main__":
    count, seed = map(int, sys.argv[1:])
    counts, mistakes = run((random_example(seed, index) for index in range(count)), seed)
    print(*mistakes, dict(counts), sep="\n")
