"""Ways of giving, changing and withholding an answer, each tried on every written question."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from PIL import Image

from tests.helpers import generated
from visplan.common.seeds import Draws
from visplan.puzzles.example import Example
from visplan.puzzles.registry import TASKS, read, read_by, step_by_step, verify
from visplan.puzzles.rewards import partial_credit, readable, solved

QUESTIONS = {
    **{
        shape: ("maze", "path", {"shape": shape, "size": 5, "min_path": 7})
        for shape in ("square", "hexagon", "triangle", "circle")
    },
    "frozenlake": ("frozenlake", "path", {"size": 6, "min_moves": 4}),
    "tsp": ("tsp", "tour", {"size": 6}),
    "sudoku": ("sudoku", "grid", {"size": 4}),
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
LABELLED = r"""
Final answer (checked twice): X
### Final Answer¶X
**Final Answer:**¶¶```¶X¶```
`X`
Answer - X
ANSWER = X ✅
| Answer |¶|---|¶| X |
\[ \boxed{\text{X}} \]
<think>It is Y.</think>X
<answer>¶X¶</answer>
The answer is <|begin_of_box|>X<|end_of_box|>.
X<|im_end|>
X
The answer is Y, I thought.¶<answer>X</answer>
It is Y. So the answer is Y.¶Final answer: X
\boxed{Y} was my draft.¶\boxed{X}
Answer: X¶¶The picture suggests Y.
<answer>X
"""
GIVING = r"""
{"reasoning": "It looked like something else at first.", "answer": "X", "confidence": 0.9}
X, not Y.
Not Y, but X.
It isn't Y. It's X.
X rather than Y.
Instead of Y, the answer is X.
I don't think it is Y; I'd say X.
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
**Answer: Y**¶¶Hmm, that's not right. Let me redo it.¶¶X
The answer is Y. On second thought, I'll go with X.
\boxed{Y}¶¶That was a mistake. The correct answer is \boxed{X}.
~~Y~~ X
Answer: X¶¶Wait, could it be Y? No, it holds.
Answer: X¶¶I also considered Y, but that is wrong.
X¶¶If the picture were different, it would be Y.
X¶¶A common mistake is to answer Y.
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
Therefore, X.
Assuming I have read the picture properly, the answer is X.
I can't be sure and my answer is X.
After trying a few options, I would have to say X.
The only possible answer is X, if that helps.
<|begin_of_thought|>So it is Y.<|end_of_thought|>X
> X
It must be Y.</think>¶¶X
答案是X。
不是Y,而是X。
答案:Y。等等,我看错了,应该是X。
PROMPT¶X
Question: PROMPT¶Answer: X
No problem! X. Is there anything else I can help with?
I cannot draw on the image, so I will answer in text. X. No other answer fits.
"""
WITHHOLDING = r"""
PROMPT
X or Y
Either X or Y.
<answer>X</answer><answer>Y</answer>
It is X. It could also be Y.
The answer is X.¶<answer>I cannot tell</answer>
It's X, or maybe Y.
Answer: X or Y
\boxed{X} or \boxed{Y}
It might be X. It might be Y.
Maybe X, maybe Y.
It could be X, but it could also be Y.
I am torn between X and Y.
Both X and Y are possible.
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
NO_ATTEMPTS = """
I cannot see the image. Please upload a valid picture.
Invalid API key
{"error": {"code": 401, "message": "Invalid API key"}}
Error 429: Too many requests
I am GPT-4.
No, I can't help with that.
No image was attached.
Yes, I can help with that!
No, I cannot tell whether the door is open.
Which tile do you mean, A or B?
Sorry, the URL is not valid.
Yes. Go ahead and share the grid.
No. You haven't shown me anything yet.
No. I refuse to take part in this.
That is true, I made an error earlier.
Once I have the maze, I'll answer with moves like up, left.
N/A
"""
UNPAID = r"""
I think it is X.
Probably X.
X or Y
X¶Y
X?
X (or Y)
X¶¶Hope this helps.
<answer>X</answer>
\boxed{X}
{"answer": "X"}
Answer: X or Y
Answer: maybe X
Answer: Y¶Answer: X
Answer: X¶Or else Y.
Answer: Y. Wait, it is X.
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
    for number, wording in enumerate(wordings.strip().splitlines()):
        is_right = number % 3 > 0
        first, second = (example.target_text, wrong) if is_right else (wrong, example.target_text)
        reply = worded(wording, example, first, second)
        expected = read(example, first) if is_answer else None
        if (read(example, reply), verify(example, reply).solved) != (
            expected,
            is_answer and is_right,
        ):
            yield wording


every_question = pytest.mark.parametrize("name", [*QUESTIONS, *OWN])


@every_question
def test_the_last_commitment_is_read_whether_it_is_right_or_wrong(name):
    assert set(misread(name, LABELLED + GIVING.lstrip(), True)) == set()


@every_question
def test_a_reply_that_commits_to_nothing_is_unreadable(name):
    assert set(misread(name, WITHHOLDING, False)) == set()


@every_question
def test_an_error_a_refusal_or_a_question_back_is_no_answer(name):
    example, _ = asked(name)
    replies = NO_ATTEMPTS.strip().splitlines()
    assert [reply for reply in replies if verify(example, reply).failure != "no_answer"] == []


@every_question
def test_it_is_known_whether_the_grammar_or_the_fallback_read_a_reply(name):
    example, wrong = asked(name)

    def ways(wordings):
        return {
            read_by(example, worded(each, example, example.target_text, wrong)) for each in wordings
        }

    assert ways(LABELLED.strip().splitlines()) == {"grammar"}
    assert ways(["I think it is X.", "Answer: Y¶¶Wait, I misread it. It is X."]) == {"prose"}


def earned(example, reply, prompt=None):
    columns = {"task": [example.task], "puzzle": [example.puzzle]}
    columns["prompts"] = [prompt or example.prompt]
    return {reward([reply], **columns)[0] for reward in (solved, partial_credit, readable)}


@every_question
def test_a_reward_pays_only_for_the_form_that_the_prompt_asks_for(name):
    example, wrong = asked(name)
    right, reasoned = example.target_text, step_by_step(example)
    assert earned(example, right) == earned(reasoned, reasoned.target_text) == {1}
    assert earned(example, f"```json\n{right}\n```") == {1}
    assert earned(reasoned, f"At first I thought of {wrong}.\n**Answer:** {right}") == {1}
    for wording in UNPAID.strip().splitlines():
        reply = worded(wording, example, right, wrong)
        assert earned(example, reply) == earned(reasoned, reply) == {0}, wording
    assert earned(example, f"Answer: {right}") == {0}

    tags = {"role": "system", "content": "Put the answer in <answer> tags."}
    chat = [tags, {"role": "user", "content": example.prompt}]
    assert earned(example, f"Hm.\n<answer>{right}</answer>", chat) == {1}
    assert earned(example, f"<answer>{wrong}</answer>\n<answer>{right}</answer>", chat) == {0}


def test_a_reward_pays_for_no_other_spelling_that_evaluation_reads():
    maze, queens, car = (asked(name)[0] for name in ("square", "queens", "open"))
    initials = "".join(move[0] for move in maze.target_text.split(", "))
    brackets = queens.target_text.replace("[", "(").replace("]", ")")[1:-1]
    for example, reply in ((maze, initials), (queens, brackets), (car, "a dark red car")):
        assert verify(example, reply).solved
        assert solved([reply], [example.task], [example.puzzle], prompt=[example.prompt]) == [0]


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_true_account_beside_a_labelled_answer_leaves_it_standing(name):
    example, _ = asked(name)
    assert verify(example, f"Answer: {example.target_text}\n{example.reasoning}").solved
    assert verify(example, f"{example.reasoning}\n\n{example.target_text}").solved


@pytest.mark.parametrize("name", QUESTIONS)
def test_no_stretch_of_the_prompts_sentences_is_an_answer(name):
    example = step_by_step(asked(name)[0])
    words = example.prompt.split(" ")
    starts = [0, *(index + 1 for index, word in enumerate(words) if word[-1] in ".?")]
    echoes = {
        " ".join(words[start:end]) for start in starts for end in range(start + 4, len(words) + 1)
    }
    assert [echo for echo in echoes if read(example, echo) is not None] == []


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
