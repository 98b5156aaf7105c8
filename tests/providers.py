"""A stand-in for each provider's API on loopback, for the real SDKs to talk to."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager, suppress
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from PIL import Image

MODELS = {
    "openai:chat": "/chat/completions",
    "openai-image:gpt-image-1": "/images/edits",
    "gemini:gemini-flash": "/models/gemini-flash:generateContent",
    "gemini:gemini-flash-image": "/models/gemini-flash-image:generateContent",
    "seedream:seedream-4": "/images/generations",
}
INPUT_TOKENS, OUTPUT_TOKENS = 1000, 200


class Call(NamedTuple):
    prompt: str
    picture: Image.Image
    body: dict
    headers: dict
    at: float
    raw: bytes  # the request line, the headers and the body


def opened(encoded):
    data = (
        encoded
        if isinstance(encoded, bytes)
        else base64.urlsafe_b64decode(encoded.rpartition(",")[2])
    )
    return Image.open(io.BytesIO(data))


def encoded(picture):
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return base64.b64encode(buffer.getvalue()).decode()


def parse(model, data, headers):
    if model.startswith("openai-image"):
        form = message_from_bytes(
            f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + data
        )
        fields = {
            part.get_param("name", header="content-disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        return fields["prompt"].decode(), opened(fields.pop("image")), fields
    body = json.loads(data)
    if model.startswith("seedream"):
        return body["prompt"], opened(body["image"]), body
    if model.startswith("gemini"):
        picture, text = body["contents"][0]["parts"]
        return text["text"], opened(picture["inlineData"]["data"]), body
    picture, text = body["messages"][0]["content"]
    return text["text"], opened(picture["image_url"]["url"]), body


def success(model, answer, cut_off=False):
    if model.startswith("gemini"):
        is_text = isinstance(answer, str)
        part = (
            {"text": answer}
            if is_text
            else {"inlineData": {"mimeType": "image/png", "data": encoded(answer)}}
        )
        content = {"role": "model", "parts": [{"text": "Answer: 99", "thought": True}, part]}
        counts = {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": 50,
            "thoughtsTokenCount": 150,
        }
        candidate = {"content": content, "finishReason": "MAX_TOKENS" if cut_off else "STOP"}
        return 200, {"candidates": [candidate], "usageMetadata": counts}
    if model.startswith("openai:"):
        message = {"role": "assistant", "content": answer, "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": "length" if cut_off else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        return 200, {"object": "chat.completion", "choices": [choice], "usage": usage}
    usage = {"output_tokens": OUTPUT_TOKENS}
    usage |= (
        {"generated_images": 1} if model.startswith("seedream") else {"input_tokens": INPUT_TOKENS}
    )
    return 200, {"created": 0, "data": [{"b64_json": encoded(answer)}], "usage": usage}


def error(status, code, message="It went wrong.", **headers):
    return status, {"error": {"code": code, "message": message}}, headers


def refusal(model):
    if model.startswith("gemini"):
        return 200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}
    if model.startswith("openai:"):
        message = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    is_ark = model.startswith("seedream")
    return error(400, "OutputImageSensitiveContentDetected" if is_ark else "moderation_blocked")


def bad_key(model, key):
    if model.startswith("gemini"):
        details = [{"reason": "API_KEY_INVALID"}]
        return 400, {"error": {"code": 400, "message": "API key not valid.", "details": details}}
    return error(401, "invalid_api_key", f"Incorrect API key provided: {key}")


@contextmanager
def provider_serving(model, respond, tls=None, pages=None):
    """Yields the address, and the calls so far.

    `respond` takes a call and its number. It returns a status, a body and perhaps headers, or else
    a function that writes to the connection by itself. `tls` is a server's SSL context.
    `pages` holds the status and the body that a GET of each path gives.
    """
    calls, lock = [], threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.respond(*(pages or {}).get(self.path, (404, {})))

        def do_POST(self):
            data = self.rfile.read(int(self.headers["Content-Length"]))
            assert self.path.endswith(MODELS[model])
            raw = f"{self.requestline}\n{self.headers}".encode() + data
            content = parse(model, data, self.headers)
            call = Call(*content, dict(self.headers), time.monotonic(), raw)
            with lock:
                number = len(calls)
                calls.append(call)
            response = respond(call, number)
            if callable(response):
                response(self.wfile)
            else:
                self.respond(*response)

        def respond(self, status, body, *more):
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            headers = {
                "Content-Type": "application/json",
                "Content-Length": len(body),
                **dict(*more),
            }
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        scheme = "https" if tls else "http"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{scheme}://127.0.0.1:{server.server_port}", calls
        finally:
            server.shutdown()
