"""Each provider's finish reasons, errors, token counts and settings, through its real SDK."""

import logging
from contextlib import ExitStack
from itertools import count
from typing import get_args, get_type_hints

import pytest
from google.genai.types import (
    BlockedReason,
    FinishReason,
    MediaResolution,
    PartMediaResolutionLevel,
)
from openai.types.chat.chat_completion import Choice
from openai.types.chat.chat_completion_content_part_image_param import ImageURL
from PIL import Image

from tests.providers import MODELS, error, provider_serving, success
from visplan.common.errors import UserError
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.providers import PROVIDER_CLASSES
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Request

CHAT, OPENAI_IMAGE, GEMINI, GEMINI_IMAGE, SEEDREAM = MODELS
KEY, PICTURE = "sk-not-a-real-key", Image.new("RGB", (4, 4))
every_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture
def served(tmp_path, monkeypatch, caplog):
    """Gives a function that asks once. The server gives its responses in turn, then answers."""
    monkeypatch.setenv("SERVER_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(HostedModel, "_sleep", lambda *_: None)
    monkeypatch.setattr("visplan.models.hosted.letterbox._SENT_PX", 4)
    caplog.set_level(logging.WARNING, "visplan")
    numbers = count()

    def serve(model, sampler=(), respond=None, **connection):
        responses = []
        respond = respond or (lambda *_: responses.pop(0) if responses else answer(model))
        url, calls = stack.enter_context(provider_serving(model, respond))
        connection = {"base_url": url, "retries": 1, "api_key_env": "SERVER_KEY"} | connection
        settings = Sampler(**dict(sampler)), Connection(**connection)
        hosted = HostedModel(model, *settings, tmp_path / f"replies-{next(numbers)}")

        def ask(*given):
            responses[:], calls[:] = given, []
            return hosted.answer([Request(PICTURE, "Solve.", next(numbers))])[0]

        ask.calls, ask.sampler = calls, hosted.sampler
        return ask

    with ExitStack() as stack:
        yield serve


def answer(model, **changes):
    status, body = success(model, "up" if model in (CHAT, GEMINI) else PICTURE)
    return status, body | changes


def finished(model, reason, **changes):
    status, body = answer(model)
    if model == CHAT:
        body["choices"][0] |= {"finish_reason": reason, **changes}
    else:
        body["candidates"][0] |= {"finishReason": reason, **changes}
    return status, body


def outcome(ask, response):
    """A fault must be tried again, and be an error if it comes again."""
    reply = ask(response, response)
    assert len(ask.calls) == 1 + bool(
        reply.error and reply.error[0] not in ("rejected", "forbidden")
    )
    return reply.error[0] if reply.error else reply.ending or "answer"


def by_case(**cases):
    return {case: expected for expected, listed in cases.items() for case in listed.split()}


def test_every_finish_reason_of_a_chat_server(served):
    expected = by_case(
        answer="stop eos eos_token end_turn stop_sequence STOP tool_calls function_call",
        cut_off="length model_length max_tokens model_context_window_exceeded",
        refused="content_filter refusal sensitive content_filter:PROHIBITED_CONTENT",
        server_error="error abort insufficient_system_resource network_error not_yet_invented "
        "content_filter:OTHER function_call_filter:MALFORMED_FUNCTION_CALL",
    ) | {None: "answer"}
    assert set(get_args(Choice.model_fields["finish_reason"].annotation)) <= set(expected)
    ask, empty = served(CHAT), {"role": "assistant", "content": None}
    assert {reason: outcome(ask, finished(CHAT, reason)) for reason in expected} == expected
    faults = [
        finished(CHAT, None, message=empty),
        finished(CHAT, "tool_calls", message=empty),
        finished(CHAT, "stop", native_finish_reason="IMAGE_OTHER"),
        finished(CHAT, "stop", error={"code": 502, "message": "Upstream failed."}),
    ]
    assert {outcome(ask, fault) for fault in faults} == {"server_error"}
    assert outcome(ask, finished(CHAT, "stop", message=None)) == "malformed_reply"
    assert outcome(ask, finished(CHAT, "content_filter", message=None)) == "refused"
    assert ask(finished(CHAT, "error")).answer == "up"


@pytest.mark.parametrize("model", [GEMINI, GEMINI_IMAGE])
def test_every_finish_reason_of_gemini(served, model):
    expected = by_case(
        answer="STOP NO_IMAGE",
        cut_off="MAX_TOKENS CONTINUATION",
        refused="SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII IMAGE_SAFETY "
        "IMAGE_PROHIBITED_CONTENT IMAGE_RECITATION ESCALATION MODEL_ARMOR",
        server_error="FINISH_REASON_UNSPECIFIED OTHER IMAGE_OTHER MALFORMED_RESPONSE "
        "MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL TOO_MANY_TOOL_CALLS "
        "MISSING_THOUGHT_SIGNATURE NOT_YET_INVENTED",
    ) | {None: "server_error"}
    assert {reason.value for reason in FinishReason} - set(expected) == {"PUP_LIMITED_DISABLED"}
    ask = served(model)
    found = {reason: outcome(ask, finished(model, reason, content=None)) for reason in expected}
    assert found == expected
    assert outcome(ask, finished(model, "OTHER")) == "server_error"  # with a part of a reply
    for reason in BlockedReason:
        found = outcome(ask, (200, {"promptFeedback": {"blockReason": reason.value}}))
        assert found == ("malformed_reply" if "UNSPECIFIED" in reason.value else "refused")
    with pytest.raises(UserError, match="suspended"):
        ask(finished(model, "PUP_LIMITED_DISABLED"))


@every_model
def test_an_error_in_a_body_with_status_200_counts_as_that_error(served, model):
    ask = served(model)
    cases = [
        ({"code": 502, "message": "Upstream failed."}, "server_error"),
        ({"code": "429", "message": "Slow down."}, "rate_limited"),
        ({"code": "InternalServiceError", "message": "Try again."}, "server_error"),
        ("It broke.", "server_error"),
        ({"code": "OutputImageSensitiveContentDetected", "message": "No."}, "refused"),
        (None, "answer"),
    ]
    for said, expected in cases:
        assert outcome(ask, answer(model, error=said)) == expected, said
        if said:
            assert outcome(ask, (200, {"error": said})) == expected, said
    for garbage in (b"<html>Bad gateway", b"{}", b"[]", b""):
        assert outcome(ask, (200, garbage)) == "malformed_reply", garbage
    with pytest.raises(UserError, match="no credit"):
        ask((200, {"error": {"code": 402, "message": "Pay."}}))


@pytest.mark.parametrize("model", [OPENAI_IMAGE, SEEDREAM])
def test_a_picture_that_failed_is_damaged_or_is_only_a_link(served, model):
    ask = served(model)
    assert outcome(ask, answer(model)) == "answer"
    for data, expected in [
        ([{"error": {"code": "InternalServiceError"}}], "server_error"),
        ([{"error": {"code": "OutputImageSensitiveContentDetected"}}], "refused"),
        ([{"b64_json": "bm8gcGljdHVyZQ=="}], "malformed_reply"),
        ([], "malformed_reply"),
        ([{"url": "http://127.0.0.1/picture.png"}], "rejected"),
    ]:
        assert outcome(ask, answer(model, data=data)) == expected, data


def gemini_quota(period):
    details = [{"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProjectPerModel"}]}]
    message = "You exceeded your current quota, please check your plan and billing details."
    said = {"code": 429, "message": message, "details": [*details, {"retryDelay": "7s"}]}
    return 429, {"error": said | {"status": "RESOURCE_EXHAUSTED"}}


@pytest.mark.parametrize(
    ("model", "response", "message"),
    [
        (GEMINI, gemini_quota("Day"), "spent its quota"),
        (GEMINI_IMAGE, error(429, 429, "Quota exceeded for metric: x, limit: 0"), "spent its"),
        (GEMINI, error(429, 429, "Your project has exceeded its spending cap."), "spent its"),
        (GEMINI, error(429, 429, "Your prepayment credits are depleted."), "no credit"),
        (OPENAI_IMAGE, error(429, "insufficient_quota"), "no credit"),
        (CHAT, (429, {"error": "Your team has used all available credits."}), "no credit"),
        (CHAT, error(429, 429, "Rate limit exceeded: free-models-per-day"), "spent its"),
        (SEEDREAM, error(429, "SetLimitExceeded"), "spent its"),
        (SEEDREAM, error(429, "QuotaExceeded"), "spent its"),
        (SEEDREAM, error(403, "AccountOverdueError"), "no credit"),
        (CHAT, error(403, "unsupported_country_region_territory"), "denied access.*country"),
        (OPENAI_IMAGE, error(403, None, "Verify sk-no****-key."), r"denied.*Verify \[key\]\."),
        (GEMINI, error(403, 403, "The API is disabled."), "denied access.*is disabled"),
        (GEMINI, error(403, 403, "Your API key was reported as leaked."), "refused the key"),
        (CHAT, (400, {"error": "Incorrect API key provided: xa***yz."}), "refused the key"),
    ],
)
def test_what_no_retry_can_mend_stops_the_run_and_is_named(served, model, response, message):
    ask = served(model)
    with pytest.raises(UserError, match=message):
        ask(response)
    assert len(ask.calls) == 1


@pytest.mark.parametrize("model", [CHAT, GEMINI, SEEDREAM])
def test_what_only_resembles_those_stops_nothing(served, model):
    ask = served(model)
    for response, expected in [
        (gemini_quota("Minute"), "rate_limited"),
        (error(429, 429, "Limit on requests per day reached.", Retry_After="9"), "rate_limited"),
        (error(429, "ModelAccountIpmRateLimitExceeded"), "rate_limited"),
        (error(500, "content_filter", "The filter is down."), "server_error"),
        (error(499, 499, "The operation was cancelled."), "server_error"),
        (error(403, 403, "This model requires moderation. Your input was flagged."), "refused"),
        (error(403, 403, "A firewall blocked this request."), "forbidden"),
    ]:
        assert outcome(ask, response) == expected, response


def test_reasoning_tokens_are_billed_once_however_they_are_reported(served):
    price = {"input": 1e6, "output": 2e6}
    chat, gemini = served(CHAT, price=price), served(GEMINI, price=price)
    for written, thought, total in [
        (100, 90, 130),  # within the completion, as OpenAI has it
        (10, 90, 130),  # apart from it, as xAI has it
        (60, 40, 130),
        (10, None, 130),  # in the total alone
        (10, 90, None),
        (100, None, None),
        (0, 100, 130),
    ]:
        used = {"prompt_tokens": 30, "completion_tokens": written, "total_tokens": total}
        used["completion_tokens_details"] = {"reasoning_tokens": thought}
        counts = {"promptTokenCount": 30, "candidatesTokenCount": written}
        counts |= {"thoughtsTokenCount": thought, "totalTokenCount": total}
        for reply in chat(answer(CHAT, usage=used)), gemini(answer(GEMINI, usageMetadata=counts)):
            assert (reply.usage["output_tokens"], reply.usage["cost"]) == (100, 230), used
    counts |= {"promptTokenCount": 20, "toolUsePromptTokenCount": 10}
    assert gemini(answer(GEMINI, usageMetadata=counts)).usage["cost"] == 230


@pytest.mark.parametrize(("picture", "cost"), [(0, 1300), (5, 15)])
def test_a_picture_is_billed_by_its_tokens_or_by_its_own_price(served, picture, cost):
    counts = {"promptTokenCount": 1, "candidatesTokenCount": 1300}
    counts["candidatesTokensDetails"] = [{"modality": "IMAGE", "tokenCount": 1290}]
    used = {"output_tokens": 1300, "output_tokens_details": {"image_tokens": 1290}}
    for model, changes in {
        GEMINI_IMAGE: {"usageMetadata": counts},
        OPENAI_IMAGE: {"usage": used},
    }.items():
        ask = served(model, price={"output": 1e6, "picture": picture})
        assert ask(answer(model, **changes)).usage["cost"] == cost


OLD, NEW = "max_tokens", "max_completion_tokens"


@pytest.mark.parametrize(
    ("heeded", "rejected", "said", "tries"),
    [
        (OLD, None, "", 1),
        (NEW, None, "", 1),
        (OLD, {NEW}, "Extra inputs are not permitted.", 2),
        (OLD, {OLD, NEW}, f"Setting {OLD} and {NEW} together is not supported.", 2),
        (NEW, {OLD}, f"'{OLD}' is not supported with this model. Use '{NEW}'.", 3),
        (NEW, {OLD}, f"Unknown field: {OLD}", 3),
    ],
)
def test_the_token_limit_applies_under_either_name(served, heeded, rejected, said, tries):
    def respond(call, _):
        if rejected and rejected <= set(call.body):
            return error(400, "invalid_request", said)
        return success(CHAT, "up", cut_off=call.body.get(heeded) == 7)

    ask = served(CHAT, {OLD: 7}, respond, retries=0)
    assert (ask().ending, len(ask.calls)) == ("cut_off", tries)
    assert (ask().ending, len(ask.calls)) == ("cut_off", 1)


def test_a_limit_that_is_rejected_or_ignored_is_never_recorded_in_silence(served, caplog):
    ask = served(CHAT, {OLD: 7})
    with pytest.raises(UserError, match="max_tokens is too small"):
        ask(*[error(400, "invalid_request", "max_tokens is too small")] * 2)
    ask = served(CHAT, {OLD: 7})
    assert (ask().answer, ask().answer, caplog.text.count("took 200 tokens")) == ("up", "up", 1)
    with pytest.raises(UserError, match="ignores the token limit"):
        ask(success(CHAT, "up, " * 100))
    assert served(CHAT, {OLD: 199})(success(CHAT, "up, " * 100)).ending is None  # one token over


@every_model
@pytest.mark.slow
def test_a_setting_changes_the_request_and_is_recorded_or_else_is_refused(served, model):
    def sent(**sampler):
        ask = served(model, {"send_seed": False} | sampler)
        ask()
        return (ask.calls[0].body, ask.calls[0].picture.size), ask.sampler

    plain, _ = sent()
    changes = {"temperature": 0.5, "max_tokens": 999, "reasoning_effort": "low", "quality": "low"}
    changes |= {"json_mode": True, "send_seed": True}
    changes["output"] = "picture" if model in (CHAT, GEMINI) else "text"
    changes |= {"resolution": 64, "detail": "low", "top_p": 0.5, "top_k": 3}
    changes |= {"repetition_penalty": 1.5, "thought_tokens": 9}
    changes |= dict.fromkeys(
        "thinking tiles pad_to_square resize_first strict_prompts".split(), True
    )
    assert set(changes) == set(Sampler.model_fields)
    for name, value in changes.items():
        if name in PROVIDER_CLASSES[model.partition(":")[0]].settings:
            body, recorded = sent(**{name: value})
            assert (getattr(recorded, name), body != plain) == (value, True), name
        else:
            body, recorded = sent(**{name: value})
            assert (bool(getattr(recorded, name)), body) == (False, plain), name


def test_each_detail_that_an_sdk_knows_is_sent_in_its_provider_s_own_field(served):
    def sent(model, detail):
        ask = served(model, {"detail": detail})
        ask()
        return ask.calls[0].body

    levels = get_args(get_type_hints(ImageURL)["detail"])
    assert levels == PROVIDER_CLASSES["openai"].details
    picture = sent(CHAT, levels[-1])["messages"][0]["content"][0]
    assert picture["image_url"]["detail"] == levels[-1]

    names = [f"MEDIA_RESOLUTION_{each.upper()}" for each in PROVIDER_CLASSES["gemini"].details]
    assert names == [level.value for level in PartMediaResolutionLevel][1:]
    assert names[:-1] == [level.value for level in MediaResolution][1:]
    assert sent(GEMINI, "low")["generationConfig"]["mediaResolution"] == names[0]
    picture = sent(GEMINI, "ultra_high")["contents"][0]["parts"][0]
    assert picture["mediaResolution"] == {"level": names[-1]}
    with pytest.raises(UserError, match="one of auto, low, high, original, not 'medium'"):
        served(CHAT, {"detail": "medium"})
