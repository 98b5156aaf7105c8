import numpy as np
from PIL import Image, ImageFilter

import visplan

DATA = {"size": 4, "count": 8, "cell_px": 24, "split": "test"}


def test_an_editor_that_looks_falls_and_one_that_needs_no_picture_does_not():
    rows = list(visplan.generate("maze", **DATA))
    answers = {row["image"].tobytes(): row["target_image"] for row in rows}
    data, shown = visplan.generate("maze", **DATA), []

    def looks(image, prompt):
        shown.append(image.tobytes())
        return answers[image.tobytes()].filter(ImageFilter.GaussianBlur(0.7))  # as by a VAE

    turns = iter(rows)

    def knows(image, prompt):
        """It draws each puzzle's own path, on whatever it is given."""
        row = next(turns)
        is_path = (np.asarray(row["image"]) != np.asarray(row["target_image"])).any(axis=2)
        return Image.composite(row["target_image"], image, Image.fromarray(is_path))

    fallen = visplan.evaluate(looks, data, k=1, shuffle_pictures=True)
    assert sorted(shown) == sorted(answers)
    assert all(seen != own for seen, own in zip(shown, answers, strict=True))
    assert fallen.summary["pass@1"] == 0
    assert {record["failure"] for record in fallen.records} <= {"rule_violation", "incomplete"}
    assert visplan.evaluate(knows, data, k=1, shuffle_pictures=True).summary["pass@1"] == 1
