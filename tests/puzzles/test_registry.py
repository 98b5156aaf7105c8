"""What holds for every task and question."""

import json
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import QUESTIONS, SMALL, generated
from visplan.common.errors import UserError
from visplan.common.seeds import Draws
from visplan.puzzles import verify
from visplan.puzzles.registry import MAX_REPLY_CHARACTERS, TASKS, in_form, step_by_step
from visplan.puzzles.settings import SPLITS
from visplan.puzzles.task import DrawnTask

every_question = pytest.mark.parametrize(("task", "question"), QUESTIONS)


@cache
def examples(task, question, count=4, **more):
    return list(generated(task, question=question, count=count, **SMALL[task] | more))


@every_question
def test_every_target_passes_and_the_bare_puzzle_does_not(task, question):
    for example in examples(task, question):
        own = example.target_image if TASKS[task].form(question) == "drawn" else example.target_text
        assert verify(example, own).solved
        for target in filter(None, (example.target_image, example.target_text)):
            assert verify(example, target).solved
        assert not verify(example, example.image).solved
        assert {"rows", "columns", "variant", "source"} <= set(json.loads(example.puzzle))


@every_question
def test_an_item_is_a_function_of_settings_and_seed(task, question):
    assert examples(task, question, 2) == examples(task, question, 3)[:2]
    assert examples(task, question, 2) != examples(task, question, 2, seed=1)


@every_question
def test_splits_never_overlap(task, question):
    keys = [
        key
        for seed, split in enumerate(SPLITS)
        for key in generated(
            task, split, question=question, count=10, seed=seed, **SMALL[task]
        ).puzzle_keys()
    ]
    assert len(set(keys)) == len(keys) == 30


@every_question
def test_a_step_by_step_target_is_the_reasoning_and_then_the_answer(task, question):
    stored = examples(task, question, step_by_step=True)
    for plain, asked in zip(examples(task, question), stored, strict=True):
        assert asked == step_by_step(asked) == replace(step_by_step(plain), id=asked.id)
        assert (asked.id != plain.id, "step by step" in asked.prompt) == (True, True)
        assert verify(asked, asked.target_text).solved
        if TASKS[task].form(question) == "written":
            assert asked.target_text == f"{plain.reasoning}\nAnswer: {plain.target_text}"


@every_question
@pytest.mark.parametrize(
    "wrapping",
    [
        "```json\n{}\n```",
        "Sure! Here is my solution:\n\n```\n{}\n```\nLet me know if you need more.",
        "<think>Perhaps {guess}? No.</think>\n{}",
        "At first I had {guess}, which was wrong.\n\n**Final answer:** {}",
        'Reasoning is omitted.\n{{"answer": {}}}',
        "<answer>{}</answer>",
        "So we get $\\boxed{{{}}}$.",
        "After checking, the answer is {}.",
        "**{}**",
    ],
)
def test_an_answer_is_found_however_it_is_wrapped(task, question, wrapping):
    for example in examples(task, question):
        guess = TASKS[task].guess(example, Draws(0))
        bare = example.target_text
        styles = (
            bare.lower(),
            bare.upper(),
            bare.replace('"', "'").replace("[", "(").replace("]", ")"),
        )
        for answer in (bare, *styles):
            assert verify(example, wrapping.format(answer, guess=guess)).solved, answer


@every_question
def test_what_is_no_answer_is_unsolved_and_counts_against_every_metric(task, question):
    (example,) = examples(task, question, 1)
    replies = {
        " \n": "empty",
        "I'm sorry, but I can't help with that.": "unreadable",
        f"<think>{example.target_text}": "unreadable",
        example.target_text + " " * MAX_REPLY_CHARACTERS: "too_long",
    }
    for reply, reason in replies.items():
        verdict = verify(example, reply)
        assert (verdict.failure, verdict.reason) == ("no_answer", reason)
        assert set(verdict.metrics) == set(verify(example, example.target_text).metrics)
        assert not any(verdict.metrics.values())


PIECES = (
    "up|Left|A|b|R2C3|[|]|(|)|{|}|,| |\n|:|1|0|-4|99999999999|valid|not|Answer:|```|²|٣|İ|\u017f|x3"
)


@every_question
def test_no_reply_crashes_the_verifier(task, question):
    (example,) = examples(task, question, 1)

    @settings(max_examples=30)
    @given(st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=3), max_size=25))
    def check(pieces):
        verdict = verify(example, "".join(pieces))
        assert all(0 <= value <= 1 for value in verdict.metrics.values())
        assert (verdict.reason is None) == verdict.solved

    check()


@pytest.mark.parametrize("task", [name for name in TASKS if isinstance(TASKS[name], DrawnTask)])
def test_a_drawn_answer_and_its_written_form_get_one_verdict(task):
    drawn = next(
        question for question, form in TASKS[task].settings.questions.items() if form == "drawn"
    )
    for example in examples(task, drawn, 6, cell_px=32):
        for reply in (example.target_text, TASKS[task].guess(example, Draws(example.id))):
            written, picture = (
                verify(example, reply),
                verify(example, TASKS[task].draw(example, reply)),
            )
            assert picture.solved == written.solved
            assert set(picture.metrics) == set(TASKS[task].metrics)


@every_question
def test_a_puzzle_asked_in_the_other_form_is_that_questions_own_example(task, question):
    other = "written" if TASKS[task].form(question) == "drawn" else "drawn"
    (example,) = examples(task, question, 1)
    if question not in getattr(TASKS[task], "counterparts", {}):
        with pytest.raises(UserError, match="has no drawn answer"):
            in_form(example, other)
        return
    (expected,) = examples(task, TASKS[task].counterparts[question], 1)
    assert in_form(example, other) == replace(expected, id=example.id)
