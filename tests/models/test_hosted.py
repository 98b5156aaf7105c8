import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import ImageDraw

from tests import providers
from tests.helpers import contents, json_in, lines_in
from tests.providers import MODELS, error, provider_serving, success
from visplan.common.outputs import FILE_LIST
from visplan.common.seeds import digest
from visplan.data import open_data
from visplan.evaluation.runner import attempt_seed
from visplan.models.hosted.cache import CHECKED, ResponseCache
from visplan.models.hosted.letterbox import letterboxed
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Request

KEY = "sk-not-a-real-key"
CHAT = "openai:chat"
every_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
def mazes(visplan, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    visplan(*"generate maze --size 3x6 --count 3 --cell-px 20 --split test --out data".split())
    return list(open_data("data"))


@pytest.fixture
def right(mazes):
    """Recognises the puzzle in the picture that was sent, and gives its answer."""

    def answer(model, call):
        sent = call.picture.tobytes()
        if "image" not in model and "seedream" not in model:
            return success(
                model, next(maze.target_text for maze in mazes if maze.image.tobytes() == sent)
            )
        target = next(
            maze.target_image for maze in mazes if letterboxed(maze.image).tobytes() == sent
        )
        return success(model, letterboxed(target).resize((700, 700)))

    return answer


@pytest.fixture
def server():
    """Each model keeps its address throughout a test, as a resume needs."""
    servers, responders = {}, {}

    def serve(model, respond):
        responders[model] = respond
        if model not in servers:
            serving = provider_serving(model, lambda *call: responders[model](*call))
            servers[model] = stack.enter_context(serving)
        url, calls = servers[model]
        calls.clear()
        return url, calls

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def evaluate(visplan, mazes, server):
    def run(model, respond, flags="", status=0):
        url, calls = server(model, respond)
        command = f"eval --model {model} --base-url {url} --data data --out out {flags}"
        for flag, default in {"--k": 1, "--api-key-env": "OPENAI_API_KEY"}.items():
            if flag not in flags:
                command += f" {flag} {default}"
        finished = visplan(*command.split(), status=status)
        assert KEY not in finished.out + finished.err
        assert not any(KEY.encode() in data for data in contents("out").values())
        return list(calls), finished

    return run


def reasons():
    return [record["reason"] for record in lines_in("out/records.jsonl")]


@every_model
@pytest.mark.slow
def test_a_right_reply_is_solved_and_priced_and_only_pixels_and_prompt_are_sent(
    evaluate, right, model
):
    prices = "--price input=2,output=10 --price picture=0.03"
    calls, finished = evaluate(model, lambda call, _: right(model, call), prices)
    records = lines_in("out/records.jsonl")
    assert reasons() == [None] * 3
    cost = 0.002 * ("seedream" not in model) + 0.002 + 0.03 * ("file" in records[0])
    assert [record["cost"] for record in records] == pytest.approx([cost] * 3)
    assert json_in("out/summary.json")["usage"]["cost"] == pytest.approx(3 * cost)
    assert all(record["seconds"] > 0 and record["output_tokens"] == 200 for record in records)
    assert "output tokens 600" in finished.out
    assert all(KEY in str(call.headers) and "passages" not in str(call.body) for call in calls)


@pytest.fixture
def waits(monkeypatch):
    """The pauses between tries, which are noted in place of being slept."""
    noted = []
    monkeypatch.setattr(HostedModel, "_sleep", lambda _, seconds: noted.append(seconds))
    return noted


@pytest.fixture
def ask(mazes, tmp_path):
    """One request, straight to the model."""

    def run(model, respond, **connection):
        with provider_serving(model, respond) as (url, calls):
            hosted = HostedModel(model, Sampler(), Connection(base_url=url, **connection), tmp_path)
            return hosted.answer([Request(mazes[0].image, "Solve.", 0)])[0], calls

    return run


@every_model
@pytest.mark.slow
def test_a_rate_limit_and_a_server_error_are_retried(evaluate, right, waits, model):
    faults = [error(429, "rate_limit", Retry_After="7"), error(500, "server_error")]
    calls, _ = evaluate(
        model, lambda call, n: faults[n] if n < 2 else right(model, call), "--limit 1"
    )
    assert (reasons(), len(calls)) == ([None], 3)
    assert waits[0] == 7
    assert 0.5 <= waits[1] <= 1


def test_the_backoff_doubles_up_to_a_minute_and_a_far_retry_after_is_not_waited_for(ask, waits):
    reply, calls = ask(CHAT, lambda *_: error(503, "busy"), retries=9)
    assert (reply.error[0], len(calls)) == ("server_error", 10)
    for wait, longest in zip(waits, [0.5, 1, 2, 4, 8, 16, 32, 60, 60], strict=True):
        assert longest / 2 <= wait <= longest
    reply, calls = ask(CHAT, lambda *_: error(429, "rate_limit", Retry_After="901"))
    assert (reply.error[0], len(calls)) == ("rate_limited", 1)


def test_a_pause_is_really_waited(ask, right, monkeypatch):
    monkeypatch.setattr("visplan.models.hosted.model.BACKOFF", lambda _: 0)
    pause = error(429, "rate_limit", Retry_After_Ms="50")
    reply, calls = ask(CHAT, lambda call, number: right(CHAT, call) if number else pause)
    assert reply.error is None
    assert calls[1].at - calls[0].at >= 0.05


@every_model
@pytest.mark.slow
def test_a_refusal_is_unsolved_and_a_malformed_body_is_retried_on_resume(evaluate, right, model):
    faults = [providers.refusal(model), (200, b"{}"), error(503, "busy", f"For {KEY}")]
    evaluate(model, lambda _, number: faults[number], "--retries 0 --concurrency 1")
    assert reasons() == ["refused", "malformed_reply", "server_error"]
    assert json_in("out/summary.json")["pass@1"] is None
    calls, _ = evaluate(model, lambda call, _: right(model, call))
    assert (reasons(), len(calls)) == (["refused", None, None], 2)


@every_model
def test_a_bad_key_stops_the_run_after_one_request(evaluate, model):
    calls, finished = evaluate(model, lambda *_: providers.bad_key(model, KEY), status=2)
    assert (len(calls), "refused the key" in finished.err) == (1, True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error(404, "model_not_found"), "Check --model"),
        (error(429, "insufficient_quota"), "no credit"),
    ],
)
def test_other_hopeless_faults_stop_it_too(evaluate, fault, message):
    calls, finished = evaluate(CHAT, lambda *_: fault, status=2)
    assert (len(calls), message in finished.err) == (1, True)


@pytest.mark.parametrize("model", [CHAT, "gemini:gemini-flash"])
def test_empty_and_cut_off_replies_are_named_and_json_mode_is_read(evaluate, mazes, model):
    replies = [("",), (mazes[1].target_text, True), (json.dumps({"answer": mazes[2].target_text}),)]
    flags = "--concurrency 1 --sampler json_mode=true --sampler max_tokens=77"
    calls, finished = evaluate(model, lambda _, number: success(model, *replies[number]), flags)
    assert reasons() == ["empty", "cut_off", None]
    assert "1 replies were cut off" in finished.err
    assert all(word in json.dumps(calls[0].body) for word in ("json", "JSON object", ": 77"))


def test_a_wrong_drawing_is_not_mended_by_the_mapping(evaluate):
    def respond(call, _):
        ImageDraw.Draw(call.picture).line((0, 512, 1024, 512), "blue", 20)
        return success("seedream", call.picture)

    evaluate("seedream:seedream-4", respond)
    assert reasons() == ["wall_crossed"] * 3


def test_requests_overlap_up_to_the_limit(evaluate, right):
    together, running, most = threading.Barrier(3, timeout=60), [], []

    def respond(call, number):
        running.append(number)
        most.append(len(running))
        if 0 < number < 10:
            together.wait()
        running.remove(number)
        return right(CHAT, call)

    calls, _ = evaluate(CHAT, respond, "--k 4 --concurrency 3")
    assert (max(most), len({call.body["seed"] for call in calls})) == (3, 12)


def test_max_cost_stops_the_run_and_a_higher_one_goes_on(evaluate, right):
    def run(limit):
        flags = f"--k 3 --price input=1000 --max-cost {limit}"
        return evaluate(CHAT, lambda call, _: right(CHAT, call), flags)

    calls, finished = run(4.5)
    assert (len(calls), "--max-cost stopped 5" in finished.err) == (4, True)
    assert json_in("out/summary.json")["bounds"]["pass@1"] == pytest.approx([4 / 9, 1])
    assert [len(run(limit)[0]) for limit in (4.5, 100, 100)] == [0, 5, 0]
    assert json_in("out/summary.json")["usage"]["cost"] == 9


def test_billed_faults_count_for_max_cost_now_and_on_resume(evaluate, right, waits):
    def respond(call, _):
        status, body = right(CHAT, call)
        body["choices"][0]["finish_reason"] = "error"
        return status, body

    flags = "--price input=1000 --max-cost 3.5"
    calls, finished = evaluate(CHAT, respond, flags, status=2)
    assert (len(calls), reasons()) == (3, ["max_cost"] * 3)
    assert "A failed try was billed" in finished.err
    assert evaluate(CHAT, respond, flags, status=2)[0] == []


def as_an_earlier_release_stored_it(mazes, calls, **sampler):
    Path("out", FILE_LIST).unlink(missing_ok=True)
    manifest = json_in("out/manifest.json")
    del manifest["model"][CHECKED], manifest["model"]["endpoint"]
    manifest["sampler"].update(sampler)
    Path("out/manifest.json").write_text(json.dumps(manifest))
    requests = [
        Request(maze.image, call.prompt, attempt_seed(0, maze, 0))
        for maze in mazes
        for call in calls
    ]
    for path in list(Path("out/replies").glob("*.json")):
        stored = json_in(path)
        cache = ResponseCache(path.parent, stored.pop("model"))
        del stored[CHECKED], stored["parts"]
        request = next(each for each in requests if cache._path(each) == path)
        pixels = hashlib.sha256(request.image.tobytes()).hexdigest()
        path.write_text(json.dumps(stored))
        for file in list(path.parent.glob(f"{path.stem}.*")):
            file.rename(file.with_stem(digest(pixels, request.prompt, request.seed)))


@pytest.mark.parametrize("has_records", [True, False])
def test_only_an_earlier_release_s_empty_replies_are_asked_again(
    evaluate, mazes, right, has_records
):
    replies, flags = ["", "left, le"], "--concurrency 1 --price input=1000 --max-cost "
    calls, _ = evaluate(
        CHAT, lambda call, n: success(CHAT, replies[n]) if n < 2 else right(CHAT, call), flags + "3"
    )
    before = reasons()
    assert (evaluate(CHAT, None, flags + "3")[0], before[0]) == ([], "empty")
    as_an_earlier_release_stored_it(mazes, calls)
    Path("out/replies/mine.json").write_text("[]")
    if not has_records:
        Path("out/records.jsonl").write_text("")
    calls, finished = evaluate(CHAT, lambda call, _: right(CHAT, call), flags + "4")
    assert (len(calls), reasons()) == (1, [None, *before[1:]])
    assert ("1 unsolved replies without their finish reason" in finished.err) == has_records
    assert evaluate(CHAT, None, f"{flags}4.5 --k 2")[0] == []  # four were paid for


def test_an_earlier_run_with_settings_that_were_never_sent_resumes_without_them(
    evaluate, mazes, right
):
    model, flags = "openai-image:gpt-image-1", "--sampler quality=low --limit 1"
    calls, _ = evaluate(model, lambda call, _: right(model, call), flags)
    assert calls[0].body["quality"] == b"low"
    as_an_earlier_release_stored_it(mazes, calls, temperature=0.5, send_seed=True)
    calls, finished = evaluate(model, None, f"{flags} --sampler temperature=0.5")
    assert "does not take temperature" in finished.err
    assert calls == []
    recorded = json_in("out/manifest.json")["sampler"]
    assert {key: value for key, value in recorded.items() if value} == {"quality": "low"}
    _, finished = evaluate(model, None, "--sampler quality=high --limit 1", status=2)
    assert "sampler.quality" in finished.err


@pytest.mark.parametrize(("stop", "repaid"), [(signal.SIGINT, 0), (signal.SIGKILL, 1)])
@pytest.mark.slow
def test_an_interrupted_run_pays_for_no_reply_twice(evaluate, server, right, stop, repaid):
    """A killed process loses the one reply that it was waiting for, and still counts its cost."""

    def respond(call, number):
        if number == 3:
            os.kill(process.pid, stop)
            # The reply comes only once the process has died, or has said that it waits for it.
            next((line for line in process.stderr if b"Waiting for the requests" in line), None)
        return right(CHAT, call)

    url, calls = server(CHAT, respond)
    command = f"eval --model {CHAT} --base-url {url} --data data --out out --k 3 --concurrency 1"
    arguments = [sys.executable, "-m", "visplan", *command.split()]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE) as process:
        assert process.wait(300) != 0
    assert len(calls) == 4
    flags = "--k 3 --price input=1000 --max-cost"
    assert evaluate(CHAT, None, f"{flags} 4")[0] == []
    after, _ = evaluate(CHAT, lambda call, _: right(CHAT, call), f"{flags} {9 + repaid}")
    assert (len(after), reasons()) == (5 + repaid, [None] * 9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-cost 3", "needs prices"),
        ("--price inputs=3", "Did you mean 'input'"),
        (f"--api-key-env {KEY}", "and not the key"),
        ("--api-key-env VISPLAN_UNSET", "Set VISPLAN_UNSET"),
    ],
)
def test_mistakes_are_refused_before_anything_is_sent(evaluate, flags, message):
    calls, finished = evaluate(CHAT, None, flags, status=2)
    assert (calls, message in finished.err) == ([], True)


def test_strategies_stand_beside_the_plain_score(evaluate, right):
    """This model is right only when it checks its answer, and then says nothing of one maze."""

    def respond(call, _):
        if "Your first answer was:\nleft, left" not in call.prompt:
            return success(CHAT, "left, left")
        checked.append(call.picture.tobytes())
        return success(CHAT, "Hm.") if checked[-1] == checked[0] else right(CHAT, call)

    checked = []
    flags = "--strategy self-check --strategy step-by-step --price input=1000"
    calls, finished = evaluate(CHAT, respond, flags)
    summary = json_in("out/summary.json")
    scores = {
        name: (strategy["pass@1"], strategy["usage"]["cost"])
        for name, strategy in summary["strategies"].items()
    }
    assert scores == {"self-check": (pytest.approx(2 / 3), 6), "step-by-step": (0, 3)}
    assert (summary["pass@1"], summary["usage"]["cost"], len(calls)) == (0, 3, 9)
    assert sum("step by step" in call.prompt for call in calls) == 6
    assert {
        record["strategies"]["self-check"]["reason"] == "unreadable"
        for record in lines_in("out/records.jsonl")
    } == {False}
    assert "With self-check: 66.7%" in finished.out
    assert "With self-check: 66.7%" in Path("out/report.html").read_text()
