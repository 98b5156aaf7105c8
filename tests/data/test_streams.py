from itertools import islice

from datasets import IterableDataset
from torch.utils.data import DataLoader

from tests.helpers import generated
from visplan.data import stream

MAZES = {"shape": "square,hexagon", "size": 7, "cell_px": 8}


def ids_on(rank, limit=None, **settings):
    rows = stream("maze", rank=rank, world_size=2, **MAZES, **settings).select_columns("id")
    return [row["id"] for row in islice(DataLoader(rows, batch_size=None, num_workers=2), limit)]


def test_two_ranks_with_two_workers_yield_each_id_once():
    expected = generated(split="train", count=11, **MAZES).index_of
    assert sorted(ids_on(0, count=11) + ids_on(1, count=11)) == sorted(expected)


def test_an_endless_stream_is_not_repeated_on_ranks_or_workers():
    assert len(set(ids_on(0, limit=20) + ids_on(1, limit=20))) == 40


def test_a_stream_is_a_function_of_its_settings():
    def first(**settings):
        rows = stream("maze", **MAZES, **settings)
        assert isinstance(rows, IterableDataset)
        return [(row["id"], row["image"].size) for row in rows.take(6)]

    assert first(seed=1) == first(seed=1)
    assert not set(first(seed=1)) & set(first(seed=2) + first(seed=1, algorithm="prim"))
