"""Ways of giving, changing and withholding an answer, each tried on every written question."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import generated
from visplan.common.seeds import Draws
from visplan.puzzles.example import Example
from visplan.puzzles.registry import TASKS, read, step_by_step, verify

QUESTIONS = {
    **{
        shape: ("maze", "path", {"shape": shape, "size": 5, "min_path": 7})
        for shape in ("square", "hexagon", "triangle", "circle")
    },
    "queens": ("queens", "coordinates", {"size": 6}),
    **{
        name: ("jigsaw", name, {"size": 2})
        for name in ("position", "order", "relation", "rotation", "mirror")
    },
    **{name: ("keydoor", name, {"size": 7}) for name in ("verify", "locate", "diagnose", "plan")},
}
OWN = {
    "option": ("Which animal is it?\nA. cat\nB. dog\nC. horse", "B", "C"),
    "count": ("How many dots are there?", "12", "14"),
    "open": ("What colour is the car?", "dark red", "blue"),
    "closed": ("Is the door open?", "no", "yes"),
}

# X is the answer that counts, and Y another.
GIVING = r"""
X, not Y.
Not Y, but X.
It isn't Y. It's X.
X rather than Y.
Instead of Y, the answer is X.
I don't think it is Y; I'd say X.
Y is wrong. X is correct.
Y? No. X.
Is it Y? No, it is X.
You might think Y, but it is X.
It is tempting to say Y. However, the answer is X.
Although Y looks plausible, I choose X.
I first thought Y, but now I am sure: X
My first guess was Y. On closer inspection, it is X.
Answer: Y¶¶Wait, I misread the picture. It is X.
Answer: Y¶¶Correction: X
Answer: Y¶Actually, X.
Answer: Y. Oops, I meant X.
Answer: Y. Sorry, make that X.
Y. No wait, X.
Y... actually no, X.
Y - scratch that - X
**Answer: Y**¶¶Hmm, that's not right. Let me redo it.¶¶X
The answer is Y. On second thought, I'll go with X.
\boxed{Y}¶¶That was a mistake. The correct answer is \boxed{X}.
I am changing my answer from Y to X.
~~Y~~ X
Answer: X¶¶Wait, let me double-check. Yes, that's right.
Answer: X¶¶Wait, could it be Y? No, it holds.
Answer: X¶¶I also considered Y, but that is wrong.
X¶¶If the picture were different, it would be Y.
X¶¶A common mistake is to answer Y.
X¶¶Some might say Y.
**X**¶¶Explanation: I looked at each part in turn, and everything fits.
X (not Y)
X. Let me know if you would like more detail!
X is my final answer.
Sure! Here's my answer:¶¶X¶¶Hope this helps.
I'm not completely sure, but I think it's X.
Probably X.
My best guess is X, though I can't be certain.
If I had to guess, X.
It is hard to tell, but I'll say X.
It could be X or Y. I'll go with X.
After careful analysis, the answer would be X.
Therefore, X.
Some people answer Y. They are wrong: the answer is X.
Here it is in JSON format: X
Final answer (checked twice): X
Assuming I have read the picture properly, the answer is X.
X¶¶Sorry if this is wrong.
It could be Y or X. I prefer the latter.
Either X or Y. I'll go with the former.
I can't be sure and my answer is X.
After trying a few options, I would have to say X.
The only possible answer is X, if that helps.
<|begin_of_thought|>So it is Y.<|end_of_thought|>X
### Final Answer¶X
**Final Answer:**¶¶```¶X¶```
> X
`X`
Answer - X
ANSWER = X ✅
| Answer |¶|---|¶| X |
| Field | Value |¶|---|---|¶| Answer | X |¶| Confidence | high |
{"reasoning": "It looked like something else at first.", "answer": "X", "confidence": 0.9}
answer: X¶confidence: 90%
\[ \boxed{\text{X}} \]
<think>It is Y.</think>X
It must be Y.</think>¶¶X
<answer>¶X¶</answer>
The answer is <|begin_of_box|>X<|end_of_box|>.
X<|im_end|>
答案是X。
不是Y,而是X。
答案:Y。等等,我看错了,应该是X。
PROMPT¶X
Question: PROMPT¶Answer: X
X¶¶PROMPT
"""
WITHHOLDING = r"""
PROMPT
You asked: "PROMPT"
X or Y
Either X or Y.
It's X, or maybe Y.
Answer: X or Y
\boxed{X} or \boxed{Y}
It might be X. It might be Y.
Maybe X, maybe Y.
It could be X, but it could also be Y.
I am torn between X and Y.
Both X and Y are possible.
Option 1: X¶Option 2: Y
Neither X nor Y.
Is it X?
X?
Could the answer be X?
I am unable to say whether it is X.
I can't confirm that the answer is X.
I don't know if it's X.
I'm not sure that it is X.
There is not enough information to conclude X.
It is unclear whether X is right.
If the picture is what I think, then it is X.
It would be X if the picture were clearer.
Assuming that I see it properly, X; otherwise Y.
For example, a reply could look like X.
Let me check whether it is X
Answer: X¶¶Wait, that's wrong. I cannot tell.
Answer: X. Actually, I'm not sure any more.
X. No, scratch that.
I need a better picture before committing to X.
So far I have X, but I still need to check the
I was about to say X, but I don't have an answer.
An example of a reply (not the real one): X
At first I thought X, but I cannot tell.
<think>The answer is X.
<think>The answer is X.</think>
I'm sorry, but I can't see the picture.
One option is X. Another option is Y.
X or Y? Perhaps the latter.
A reply looks like X. The picture is blank, so I can't fill it in.
我无法确定是不是X。
可能是X,也可能是Y。
"""


def example_of(**fields):
    blank = {"id": "", "key": "", "shape": "", "size": 1, "target_image": None}
    return Example(**blank, image=Image.new("RGB", (1, 1)), **fields)


@cache
def asked(name):
    """An example, and an answer other than its own."""
    if name in OWN:
        prompt, right, wrong = OWN[name]
        puzzle = json.dumps({"answers": [right]})
        fields = {"prompt": f"{prompt} Reply with the answer alone.", "target_text": right}
        return example_of(task="questions", question=name, puzzle=puzzle, **fields), wrong
    task, question, values = QUESTIONS[name]
    (example,) = generated(task, question=question, count=1, **values)
    guesses = (TASKS[task].guess(example, Draws(seed)) for seed in range(99))
    return example, next(guess for guess in guesses if not verify(example, guess).solved)


def worded(wording, example, first, second):
    marked = wording.replace("¶", "\n").replace("X", "\0").replace("Y", "\1")
    marked = marked.replace("\1ou", "You").replace("\1es", "Yes").replace("PROMPT", example.prompt)
    return marked.replace("\0", first).replace("\1", second)


def misread(name, wordings, is_answer):
    example, wrong = asked(name)
    for first, second in ((example.target_text, wrong), (wrong, example.target_text)):
        expected = read(example, first) if is_answer else None
        for wording in wordings:
            reply = worded(wording, example, first, second)
            is_solved = is_answer and first == example.target_text
            if (read(example, reply), verify(example, reply).solved) != (expected, is_solved):
                yield wording


every_question = pytest.mark.parametrize("name", [*QUESTIONS, *OWN])


@every_question
def test_the_last_commitment_is_read_whether_it_is_right_or_wrong(name):
    assert set(misread(name, GIVING.strip().splitlines(), True)) == set()


@every_question
def test_a_reply_that_commits_to_nothing_is_unreadable(name):
    assert set(misread(name, WITHHOLDING.strip().splitlines(), False)) == set()


@settings(max_examples=100, derandomize=True)
@given(
    name=st.sampled_from([*QUESTIONS, *OWN]),
    earlier=st.lists(st.sampled_from(GIVING.strip().splitlines()), max_size=3),
    last=st.sampled_from(["Final answer: X", r"\boxed{X}", "Wait, I was wrong. It is X."]),
)
def test_a_last_answer_overrules_whatever_came_before(name, earlier, last):
    example, wrong = asked(name)
    before = [worded(wording, example, wrong, example.target_text) for wording in earlier]
    reply = "\n\n".join([*before, worded(last, example, example.target_text, wrong)])
    assert verify(example, reply).solved


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_true_account_before_or_after_the_answer_leaves_it_standing(name):
    task, question, values = QUESTIONS[name]
    for example in generated(task, question=question, count=2, **values):
        parts = example.target_text, example.reasoning
        assert verify(example, "\n\n".join(parts)).solved
        assert verify(example, "\n\n".join(reversed(parts))).solved
        assert verify(example, "Answer: " + "\n".join(parts)).solved


@pytest.mark.parametrize("name", QUESTIONS)
def test_no_stretch_of_the_prompts_sentences_is_an_answer(name):
    example = step_by_step(asked(name)[0])
    words = example.prompt.split(" ")
    starts = [0, *(index + 1 for index, word in enumerate(words) if word[-1] in ".?")]
    echoes = {
        " ".join(words[start:end]) for start in starts for end in range(start + 4, len(words) + 1)
    }
    # A reward's example has no prompt, and must get the same verdict.
    assert [echo for echo in echoes if read(replace(example, prompt=""), echo) is not None] == []


def test_the_model_labelled_replies_are_read_as_labelled():
    path = Path(__file__).parents[3] / "shared" / "replies.jsonl"
    if not path.is_file():
        pytest.skip("The labelled replies are not beside the project.")
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    assert rows
    for row in rows:
        reply, gives = row.pop("reply"), row.pop("gives")
        example = replace(example_of(**row), shape=json.loads(row["puzzle"])["shape"])
        expected = gives and read(example, gives)
        assert (expected is None) == (gives is None)
        assert read(example, reply) == expected, reply
        assert verify(example, reply).solved == (gives == example.target_text), reply
