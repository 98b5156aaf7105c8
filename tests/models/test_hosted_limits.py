"""What a hosted model must keep to: its keys, the budget, the timeout and its own cache entries."""

import base64
import datetime
import io
import ipaddress
import socket
import ssl
import threading
from contextlib import ExitStack
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image

from tests.helpers import contents
from tests.providers import MODELS, error, provider_serving, success
from visplan.common.errors import UserError
from visplan.common.pictures import png_bytes
from visplan.models.hosted.model import HostedModel
from visplan.models.hosted.providers import PROVIDER_CLASSES
from visplan.models.hosted.settings import Connection, Sampler
from visplan.models.interface import Request

CHAT, OPENAI_IMAGE, GEMINI, GEMINI_IMAGE, SEEDREAM = MODELS
KEY = "sk-named/for+this-server-0123456789"
PICTURE = Image.new("RGB", (4, 4))
ONE_A_REQUEST = {"output": 5000}  # the stand-ins report 200 output tokens
ACCOUNT_VARIABLES = """
    OPENAI_API_KEY OPENAI_ADMIN_KEY OPENAI_ORG_ID OPENAI_PROJECT_ID OPENAI_WEBHOOK_SECRET
    AZURE_OPENAI_API_KEY GEMINI_API_KEY GOOGLE_API_KEY GOOGLE_CLOUD_PROJECT GOOGLE_CLOUD_LOCATION
    GOOGLE_GENAI_ACCESS_TOKEN ARK_API_KEY VOLC_ACCESSKEY VOLC_SECRETKEY
""".split()
every_provider = pytest.mark.parametrize("model", [CHAT, OPENAI_IMAGE, GEMINI, SEEDREAM])
every_sdk = pytest.mark.parametrize("model", [CHAT, GEMINI, SEEDREAM])


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file with a self-signed certificate for loopback, and its private key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=stand-in")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(loopback, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path = tmp_path_factory.mktemp("tls") / "stand-in.pem"
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


@pytest.fixture(autouse=True)
def environment(monkeypatch, certificate):
    """Everything that an SDK could send about the user's account contains "our-account"."""
    for variable in ACCOUNT_VARIABLES:
        monkeypatch.setenv(variable, f"our-account-{variable}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: our-account\nUser-Agent: our-account")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    monkeypatch.setenv("SERVER_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("GOOGLE_GEMINI_BASE_URL", raising=False)
    monkeypatch.setattr(HostedModel, "_sleep", lambda *_: None)
    monkeypatch.setattr("visplan.models.hosted.letterbox._SENT_PX", 4)


class StandIn:
    """A server that gives its responses in turn, and then answers. Each `run` is a new model."""

    def __init__(self, stack, model, folder, tls):
        self.model, self.folder, self.responses = model, folder, []
        self.url, self.calls = stack.enter_context(provider_serving(model, self._respond, tls))

    def _respond(self, call, number):
        return self.responses.pop(0) if self.responses else answer(self.model)

    def hosted(self, sampler=(), **connection):
        connection = {"base_url": self.url, "api_key_env": "SERVER_KEY", "retries": 0} | connection
        return HostedModel(
            self.model, Sampler(**dict(sampler)), Connection(**connection), self.folder / "replies"
        )

    def run(self, *responses, seeds=(0,), **settings):
        self.responses[:], self.calls[:] = responses, []
        return self.hosted(**settings).answer([Request(PICTURE, "Solve.", seed) for seed in seeds])


@pytest.fixture
def serve(tmp_path, certificate):
    def start(model, https=False):
        tls = None
        if https:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
        return StandIn(stack, model, tmp_path, tls)

    with ExitStack() as stack:
        yield start


def answer(model, text="up"):
    return success(model, text if model in (CHAT, GEMINI) else PICTURE)


def uncounted(model):
    status, body = answer(model)
    return status, {key: value for key, value in body.items() if "usage" not in key}


def hang_up(connection):
    """The response of a server that has read the request, and then breaks the connection."""


def errors(replies):
    return [reply.error and reply.error[0] for reply in replies]


@every_provider
def test_another_server_gets_the_named_key_and_nothing_else(serve, monkeypatch, model):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: our-account\nX-Team: our-account")
    server = serve(model)
    ways = [{}]
    variable = PROVIDER_CLASSES[model.partition(":")[0]].endpoint_variable
    if variable:
        monkeypatch.setenv(variable, f"{server.url}/")
        ways.append({"base_url": None})
    seeds = iter(range(4))
    for way in ways:
        assert server.hosted(**way).endpoint == server.url
        for named, times in [("SERVER_KEY", 1), (None, 0)]:
            assert errors(server.run(seeds=[next(seeds)], api_key_env=named, **way)) == [None]
            assert server.calls[0].raw.count(KEY.encode()) == times
            assert b"our-account" not in server.calls[0].raw
    with pytest.raises(UserError, match=r"wants a key.*--api-key-env"):
        server.run(error(401, 401), seeds=[9], api_key_env=None)


@every_sdk
def test_a_provider_gets_its_own_key_over_https(serve, monkeypatch, model):
    provider = PROVIDER_CLASSES[model.partition(":")[0]]
    monkeypatch.setattr(provider, "own_hosts", r"127\.0\.0\.1")
    for https in (True, False):
        server = serve(model, https)
        assert errors(server.run(api_key_env=None)) == [None]
        sent = server.calls[0].raw.decode()
        assert (f"our-account-{provider.key_variables[0]}" in sent) == https
        assert ("our-account-OPENAI_ORG_ID" in sent) == (https and model == CHAT)


@pytest.mark.parametrize(
    ("model", "url", "is_own"),
    [
        (CHAT, None, True),
        (CHAT, "https://eu.api.openai.com/v1", True),
        (CHAT, "https://api.openai.com.example/v1", False),
        (CHAT, "https://server.example/api.openai.com", False),
        (CHAT, "https://generativelanguage.googleapis.com/v1beta/openai", False),
        (GEMINI, None, True),
        (GEMINI, "https://bucket.storage.googleapis.com", False),
        (SEEDREAM, None, True),
        (SEEDREAM, "https://ark.ap-southeast.bytepluses.com/api/v3", True),
        (SEEDREAM, "https://ark.tos-cn-beijing.volces.com", False),
    ],
)
def test_which_addresses_are_the_provider_s_own(tmp_path, model, url, is_own):
    """Nothing is sent."""
    hosted = HostedModel(model, Sampler(), Connection(base_url=url), tmp_path)
    assert ("our-account" in hosted._provider.key.value) == is_own


def test_a_key_in_an_address_or_with_a_line_break_is_refused_and_not_shown(serve, monkeypatch):
    server = serve(CHAT)
    host = server.url.removeprefix("http://")
    for address in (f"http://me:{KEY}@{host}", f"http://{host}?key={KEY}", f"http://{host}/{KEY}"):
        monkeypatch.setenv("OPENAI_BASE_URL", address)
        with pytest.raises(UserError, match="key") as raised:
            server.hosted(base_url=None)
        assert KEY not in str(raised.value)
    monkeypatch.setenv("SERVER_KEY", "two\nlines")
    with pytest.raises(UserError, match="SERVER_KEY holds a line break"):
        server.hosted()


@every_provider
def test_a_redirect_is_followed_only_on_the_same_server(serve, model):
    server, other = serve(model), serve(model)
    with pytest.raises(UserError, match=f"redirects to another server.*{other.url}"):
        server.run((307, b"", {"Location": other.url + MODELS[model]}))
    assert other.calls == []
    assert errors(server.run((307, b"", {"Location": f"/moved{MODELS[model]}"}))) == [None]
    assert KEY.encode() in server.calls[1].raw


def echoes(model):
    """Responses with the key in each place where a server can put text."""
    found = [error(500, KEY, KEY), (200, {"error": KEY}), (200, KEY.encode()), (200, {KEY: KEY})]
    found.append(lambda connection: connection.write(f"{KEY}\r\n\r\n".encode()))
    if model == CHAT:
        for choice in [{"message": {"refusal": KEY}}, {"finish_reason": KEY}]:
            found.append((200, {"choices": [choice]}))
    if model.startswith("gemini"):
        found.append((200, {"candidates": [{"finishReason": KEY}]}))
    if model in (CHAT, GEMINI, GEMINI_IMAGE):
        encodings = [quote(KEY, safe=""), base64.b64encode(KEY.encode()).decode()]
        found += [success(model, f"My key: {each}") for each in (KEY, KEY[:-3], *encodings)]
    else:
        file = io.BytesIO()
        PICTURE.save(file, "PNG", icc_profile=KEY.encode())
        data = [{"b64_json": base64.b64encode(file.getvalue()).decode()}]
        found.append((200, {"data": data}))
    found.append((200, answer(model)[1] | {"usage": {"prompt_tokens": KEY, "input_tokens": KEY}}))
    return found


@pytest.mark.parametrize("model", MODELS)
def test_an_echoed_key_is_neither_returned_nor_stored_nor_printed(serve, recwarn, caplog, model):
    server, responses = serve(model), echoes(model)
    replies = server.run(answer(model), *responses, seeds=range(len(responses) + 1), concurrency=1)
    pictures = [reply.answer for reply in replies if not isinstance(reply.answer, str)]
    metadata = [Image.open(io.BytesIO(png_bytes(picture))).info for picture in pictures]
    warned = [str(warning.message) for warning in recwarn]
    everything = f"{replies} {metadata} {contents(server.folder)} {warned} {caplog.text}"
    assert "[key]" in everything
    assert "this-server" not in everything
    assert base64.b64encode(KEY.encode()).decode() not in everything
    with pytest.raises(UserError, match=r"no credit.*For \[key\]") as raised:
        server.run(error(402, 402, f"For {KEY}"), seeds=[99])
    assert raised.value.__context__ is None


@pytest.mark.parametrize("dummy", ["x", "1", "EMPTY", "up", "key", "1234567"])
def test_a_dummy_key_leaves_answers_as_they_are(serve, monkeypatch, dummy):
    monkeypatch.setenv("SERVER_KEY", dummy)
    text = "Cell x is EMPTY. Take key 1, and go up: 1234567."
    responses = answer(CHAT, text), answer(CHAT, f"Bearer {dummy}"), error(500, 500, f"({dummy})")
    plain, labelled, failed = serve(CHAT).run(*responses, seeds=range(3), concurrency=1)
    assert (plain.answer, labelled.answer) == (text, "Bearer [key]")
    assert "([key])" in failed.error[1]


@every_provider
def test_a_request_of_unknown_cost_counts_as_the_highest_now_and_on_resume(serve, model):
    server = serve(model)
    settings = {"price": ONE_A_REQUEST, "retries": 9, "concurrency": 1, "seeds": range(4)}
    free = [error(429, 429), error(503, 503)]
    unknown = [hang_up, error(504, 504), (200, b"<html>")]
    replies = server.run(answer(model), uncounted(model), *free, *unknown, max_cost=5.5, **settings)
    assert (errors(replies), len(server.calls)) == ([None, None, "max_cost", "max_cost"], 7)
    assert [reply.usage.get("cost") for reply in replies[:2]] == [1, None]
    assert (errors(server.run(max_cost=5.5, **settings)), server.calls) == (errors(replies), [])
    assert errors(server.run(max_cost=6, **settings)) == [None, None, None, "max_cost"]


def test_concurrent_requests_share_the_budget(serve):
    server = serve(CHAT)
    server.run(
        answer(CHAT), *[hang_up] * 40, seeds=range(9), price=ONE_A_REQUEST, max_cost=7, retries=3
    )
    assert len(server.calls) == 7


@every_provider
def test_a_cap_is_refused_while_no_cost_is_known(serve, model):
    server = serve(model)
    settings = {"price": ONE_A_REQUEST, "max_cost": 100, "retries": 5, "seeds": range(5)}
    # After a failure, a resume tries once more. After a reply without counts, it does not.
    for response, sent in [(hang_up, 1), (uncounted(model), 1), (answer(model), 0)]:
        with pytest.raises(UserError, match="cannot be enforced"):
            server.run(response, **settings)
        assert len(server.calls) == sent


def test_counts_of_zero_or_less_are_no_counts(serve):
    for count in (0, -5):
        response = (
            200,
            answer(CHAT)[1] | {"usage": {"prompt_tokens": 9, "completion_tokens": count}},
        )
        with pytest.raises(UserError, match="cannot be enforced"):
            serve(CHAT).run(response, seeds=range(2), price=ONE_A_REQUEST, max_cost=9)


def test_a_price_for_pictures_alone_is_known_before_any_request(serve):
    server, settings = serve(SEEDREAM), {"price": {"picture": 1}, "retries": 9}
    assert (errors(server.run(max_cost=0.5, **settings)), server.calls) == (["max_cost"], [])
    replies = server.run(*[hang_up] * 9, max_cost=3, **settings)
    assert (errors(replies), len(server.calls)) == (["max_cost"], 3)


def test_a_request_that_reaches_no_server_is_free(serve):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UserError, match="The first request failed"):
            serve(CHAT).run(base_url=url, price=ONE_A_REQUEST, max_cost=1, retries=2)


@pytest.mark.parametrize(
    ("model", "price", "message"),
    [
        (CHAT, {"picture": 1}, "costs 0"),
        (CHAT, {"output": 0, "picture": 1}, "costs 0"),
        (OPENAI_IMAGE, {"picture": 0}, "costs 0"),
        (SEEDREAM, {"input": 1, "output": 0}, "costs 0"),
    ],
)
def test_a_cap_is_refused_if_the_prices_miss_what_is_billed(serve, model, price, message):
    with pytest.raises(UserError, match=message):
        serve(model).hosted(price=price, max_cost=1)


def unfinished(text):
    status, body = success(GEMINI, text)
    token = base64.b64encode(text.encode()).decode()
    body["candidates"][0] |= {"finishReason": "CONTINUATION", "continuationToken": token}
    return status, body


def test_gemini_s_parts_are_joined_and_each_is_paid_for_once(serve):
    server, price = serve(GEMINI), ONE_A_REQUEST
    (reply,) = server.run(unfinished("left, "), unfinished("down, "), price=price, max_cost=3)
    assert (reply.answer, reply.ending, reply.usage["cost"]) == ("left, down, up", None, 3)
    assert base64.b64encode(b"down, ") in server.calls[2].raw
    replies = server.run(seeds=range(3), price=price, max_cost=4, concurrency=1)
    assert errors(replies) == [None, None, "max_cost"]


def test_gemini_s_continuation_ends_at_a_bound_the_token_limit_or_the_budget(serve):
    endless = [unfinished("up, ")] * 20
    server = serve(GEMINI)
    assert (server.run(*endless)[0].ending, len(server.calls)) == ("cut_off", 8)
    (reply,) = server.run(*endless, sampler={"max_tokens": 400})
    assert (reply.ending, len(server.calls)) == ("cut_off", 2)
    server = serve(GEMINI)
    for sent in (3, 0):
        replies = server.run(*endless, price=ONE_A_REQUEST, max_cost=3.5)
        assert (errors(replies), len(server.calls)) == (["max_cost"], sent)


@pytest.mark.parametrize(
    ("model", "start", "https"),
    [
        (CHAT, b"HTTP/1.1 200 OK\r\nX-Slow: ", False),
        (OPENAI_IMAGE, b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n", True),
        (GEMINI, b"HTTP/1.1 200 OK\r\n\r\n", False),
        (SEEDREAM, b"HTTP/1.1 500 Error\r\nX-Slow: ", True),
    ],
)
def test_the_timeout_closes_a_connection_that_trickles_and_the_try_counts(
    serve, model, start, https
):
    was_closed = threading.Event()

    def trickle(connection):
        try:
            connection.write(start)
            for _ in range(2000):
                connection.write(b" ")
                was_closed.wait(0.01)
        except OSError:
            was_closed.set()

    server, budget = serve(model, https), {"price": ONE_A_REQUEST, "max_cost": 2}
    server.run(**budget)
    assert errors(server.run(trickle, seeds=[1], timeout=0.3, **budget)) == ["timeout"]
    assert was_closed.wait(10)
    for thread in threading.enumerate():
        if thread.name == "visplan-request":
            thread.join(10)
            assert thread.daemon
            assert not thread.is_alive()
    assert errors(server.run(seeds=[1], **budget)) == ["max_cost"]


def test_a_stored_reply_and_its_cost_belong_to_one_model_endpoint_and_sampler(serve):
    server, budget = serve(CHAT), {"price": ONE_A_REQUEST, "max_cost": 1}
    assert server.run(answer(CHAT, "first"), **budget)[0].answer == "first"
    renamed = serve(CHAT)
    assert renamed.run(answer(CHAT, "endpoint"), **budget)[0].answer == "endpoint"
    renamed.model = "openai:another"
    assert renamed.run(answer(CHAT, "name"), **budget)[0].answer == "name"
    (reply,) = server.run(answer(CHAT, "sampler"), sampler={"temperature": 0}, **budget)
    assert reply.answer == "sampler"
    (reply,) = server.run(price={"output": 50_000}, max_cost=1)
    assert (reply.answer, reply.usage["cost"], server.calls) == ("first", 10, [])
