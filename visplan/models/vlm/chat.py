"""A puzzle as one turn of a chat, in the model's own template, and several as a batch."""

import re
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, Literal

import torch
from PIL import Image
from tokenizers import AddedToken, normalizers
from torch import Tensor
from torch.nn import functional

from visplan.common.errors import UserError
from visplan.common.settings import Settings
from visplan.models.interface import Reply, Request
from visplan.models.model import Sample
from visplan.models.prompts import STRICT_PROMPTS_HINT, check_spelling, quoted
from visplan.models.vlm import pictures
from visplan.models.vlm.sampler import Sampler

Inputs = dict[str, Tensor]

PICTURE_INPUTS = ("pixel_", "image_")  # how the names of a processor's picture outputs start

_ESCAPE = "\ufdd0"  # Unicode reserves it for a program's own use
_SOME_REPLY = "SomeReply"


class Objective(Settings):
    vision: Literal["frozen", "adapted"] = "frozen"  # the vision tower and its connector


class Chat:
    def __init__(
        self,
        processor: Any,
        sampler: Sampler,
        stop_ids: Sequence[int],
        context_length: int | None = None,
    ) -> None:
        template = getattr(processor, "chat_template", None)
        if not template:
            raise UserError("This model has no chat template. Give its instruction-tuned release.")
        self.processor, self._sampler = deepcopy(processor), sampler
        self._context_length = context_length
        self.tokenizer = self.processor.tokenizer
        self.vocab_size = len(self.tokenizer)  # the embedding table often has spare rows
        # Each template has its own default. Ours is a chain of thought only if the prompt asks.
        self._variables = {"enable_thinking": False} if "enable_thinking" in str(template) else {}
        self.picture_options = pictures.configure_processor(self.processor, sampler)
        self.options = {"processor_kwargs": self.picture_options, **self._variables}  # of each call

        self._opening, whole = self._rendered(None), self._rendered(_SOME_REPLY)
        before, _, self._after_reply = whole.rpartition(_SOME_REPLY)
        # The larger Gemma 4s open a reply with an empty thought, which a finished chat lacks.
        self._before_reply = ""
        if before.startswith(self._opening):
            self._before_reply = before.removeprefix(self._opening)
        self._trims_reply = self._rendered(f" {_SOME_REPLY} ") == whole

        added = self.tokenizer.added_tokens_decoder
        closing = self.tokenizer.encode(self._after_reply, add_special_tokens=False)
        closing = [id_ for id_ in closing if id_ in added and added[id_].content.strip()]
        known = [*closing[-1:], self.tokenizer.eos_token_id, *stop_ids]
        self.stop_ids: list[int] = [token for token in dict.fromkeys(known) if token is not None]

        special = {t.content for id_, t in added.items() if t.special or id_ in self.stop_ids}
        named = [value for name, value in vars(self.processor).items() if name.endswith("_token")]
        self._special = special | {str(token) for token in named if token}
        self._special_start = re.compile(f"(?={'|'.join(map(re.escape, self._special))})(.)", re.S)

    def _rendered(self, reply: str | None) -> str:
        """Returns a chat as text: up to where the model starts to write, or with its reply."""
        texts = {"user": "?"} | ({} if reply is None else {"assistant": reply})
        turns = [{"role": r, "content": [{"type": "text", "text": t}]} for r, t in texts.items()]
        options = {"add_generation_prompt": reply is None, **self._variables}
        return str(self.processor.apply_chat_template(turns, **options))

    def _escaped(self, text: str) -> tuple[str, Any]:
        """Returns the text with its special tokens broken up, and the processor that reads it."""
        escaped, count = self._special_start.subn(rf"\1{_ESCAPE}", text)
        return escaped, self._unescaping_processor if count else self.processor

    @cached_property
    def _unescaping_processor(self) -> Any:
        """Its tokenizer drops the escapes, once it has looked for special tokens.

        transformers' own `sanitize_control_tokens` refuses a tokenizer that adds a start token.
        """
        processor = deepcopy(self.processor)
        backend = processor.tokenizer.backend_tokenizer
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Replace(_ESCAPE, ""), *own])
        for token in backend.get_added_tokens_decoder().values():
            if token.normalized and token.content in self._special:
                sides = {"lstrip": token.lstrip, "rstrip": token.rstrip}
                backend.add_special_tokens([AddedToken(token.content, normalized=False, **sides)])
        return processor

    def picture(self, image: Image.Image) -> Image.Image:
        return pictures.prepared(image, self.processor, self._sampler)

    def _check_spelling(self, text: str) -> None:
        if self._sampler.strict_prompts:
            check_spelling(self.tokenizer, text, hint=STRICT_PROMPTS_HINT)

    def _check_length(self, inputs: Inputs, what: str) -> None:
        """transformers would run a sequence past the positions that the model was trained on."""
        tokens, limit = inputs["input_ids"].shape[1], self._context_length
        if limit and tokens > limit and self._sampler.strict_prompts:
            raise UserError(
                f"{what} is {tokens} tokens long, and the model's limit is {limit}. Shorten the "
                f"text, or lower sampler.resolution. {STRICT_PROMPTS_HINT}"
            )

    def question(self, request: Request) -> Inputs:
        self._check_spelling(request.prompt)
        prompt, processor = self._escaped(request.prompt)
        image = self.picture(request.image)
        content = [{"type": "image", "image": image}, {"type": "text", "text": prompt}]
        try:
            inputs = processor.apply_chat_template(
                [{"role": "user", "content": content}],
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **deepcopy(self.options),
            )
        except ValueError as error:
            width, height = request.image.size
            raise UserError(
                f"The model's processor refuses a picture of {width}×{height} px, or its prompt: "
                f"{error}"
            ) from error
        tensors = {name: value for name, value in inputs.items() if isinstance(value, Tensor)}
        self._check_length(tensors, f"With its picture, the prompt {quoted(request.prompt)}")
        return tensors

    def _reply_ids(self, reply: str) -> list[int]:
        """Returns the reply's ids as they would be in place, with its end token."""
        text, processor = self._escaped(reply.strip() if self._trims_reply else reply)
        written = f"{self._before_reply}{text}{self._after_reply}".rstrip()
        before, after, alone = (
            processor.tokenizer.encode(part, add_special_tokens=False)
            for part in (self._opening, self._opening + written, written)
        )
        ids: list[int] = after[len(before) :] if after[: len(before)] == before else alone
        # Some templates end a turn with no token, and a model trained so would never stop.
        return ids if ids and ids[-1] in self.stop_ids else [*ids, self.stop_ids[0]]

    def __call__(self, request: Request, target: Reply) -> Sample:
        assert isinstance(target.answer, str)
        self._check_spelling(target.answer)
        sample = answered(self.question(request), self._reply_ids(target.answer))
        self._check_length(sample.tensors, f"With its question, the target {quoted(target.answer)}")
        return sample

    def reply(self, ids: list[int]) -> Reply:
        """Decodes generated tokens, of which only the last can be an end token."""
        has_ended = ids[-1] in self.stop_ids
        text = self.tokenizer.decode(ids[:-1] if has_ended else ids, skip_special_tokens=True)
        return Reply(text.strip(), ending=None if has_ended else "cut_off")

    def batch(self, items: Sequence[Inputs], pad_left: bool) -> Inputs:
        by_token, batch = _token_names(items[0]), {}
        for name in items[0]:
            parts = [item[name] for item in items]
            shape = [max(sides) for sides in zip(*(part.shape[1:] for part in parts), strict=True)]
            filler = {"input_ids": self.pad_id, "image_position_ids": -1}.get(name, 0)
            on_left = pad_left and name in by_token
            batch[name] = torch.cat([_padded(part, shape, filler, on_left) for part in parts])
        return batch

    @property
    def adds_start_token(self) -> bool:
        """Whether the tokenizer adds its special tokens, because the template has not."""
        start = self.tokenizer.bos_token
        return not (start and self._opening.startswith(start))

    @property
    def pad_id(self) -> int:
        pad_id: int | None = self.tokenizer.pad_token_id
        return self.stop_ids[0] if pad_id is None else pad_id


def answered(question: Inputs, reply_ids: list[int]) -> Sample:
    """Returns a question with a reply's tokens after it. The sample's weight is their number."""
    inputs, count = dict(question), len(reply_ids)
    for name in _token_names(question):
        # A reply attends to what the question's last token does, and its token type is text.
        more = question[name][:, -1:].repeat_interleave(count, dim=1)
        if name == "input_ids":
            more = more.new_tensor([reply_ids])
        elif not name.endswith("_mask"):
            more = torch.zeros_like(more)
        inputs[name] = torch.cat([question[name], more], dim=1)
    return Sample(inputs, count)


def _token_names(inputs: Inputs) -> list[str]:
    """Returns the names of the inputs that have an entry for each token."""
    tokens = inputs["input_ids"].shape
    return [
        name
        for name, value in inputs.items()
        if value.shape[:2] == tokens and not name.startswith(PICTURE_INPUTS)
    ]


def _padded(tensor: Tensor, shape: list[int], filler: int, on_left: bool) -> Tensor:
    missing = [side - own for side, own in zip(shape, tensor.shape[1:], strict=True)]
    sides = [n for gap in reversed(missing) for n in ((gap, 0) if on_left else (0, gap))]
    return functional.pad(tensor, sides, value=filler) if any(missing) else tensor
