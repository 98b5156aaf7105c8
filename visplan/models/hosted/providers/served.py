"""A model behind `vllm serve` or `transformers serve`, asked as it would be if it ran here.

Both servers fill in what a request leaves out from their own flags and from the model's generation
config. So each request names every decoding setting, in the fields that its server reads.
"""

import json
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from visplan.common.console import warn
from visplan.common.errors import UserError
from visplan.common.pictures import png_bytes
from visplan.models.hosted.providers.openai_chat import OpenAiChat
from visplan.models.hosted.settings import Connection, Sampler, ServerKind
from visplan.models.interface import Reply, Request
from visplan.models.vlm.sampler import Sampler as LocalSampler

if TYPE_CHECKING:
    from visplan.models.hosted.served_files import ServedFiles

# A model that runs here samples from its whole distribution.
_PLAIN_SAMPLING = {"top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
_SERVED_SETTINGS = (
    *LocalSampler.model_fields,
    *_PLAIN_SAMPLING,
    "thinking",
    "json_mode",
    "send_seed",
)
_PROCESSOR_SETTINGS = ("tiles", "pad_to_square", "resize_first")


class ServedChat(OpenAiChat):
    """Without the model's `files`, it cannot set up the server's processor, nor check the input."""

    _has_warned_of_input = False

    def __init__(
        self, name: str, sampler: Sampler, connection: Connection, files: "ServedFiles | None"
    ) -> None:
        self.files = files
        local = files.sampler if files else LocalSampler(resize_first=True)
        defaults = dict(local) | _PLAIN_SAMPLING
        takes_effort = "reasoning_effort" in self.settings
        defaults["thinking"] = takes_effort and sampler.reasoning_effort not in (None, "none")
        given = {key: value for key, value in sampler if value is not None}
        super().__init__(name, Sampler.parse(defaults | given, "sampler"), connection)
        for key in _PROCESSOR_SETTINGS:
            if not files and given.get(key) is not None:
                raise UserError(f"sampler.{key} needs the model's processor. Give --model-files.")

    @abstractmethod
    def server_fields(self) -> dict[str, Any]:
        """Returns the fields of each request that are not OpenAI's."""

    def ask(self, request: Request, continuation_token: bytes | None) -> Reply:
        expected_tokens = None
        if self.files:
            expected_tokens = self.files.input_tokens(request.image, self._prompt(request))
        limit = self.sampler.thought_tokens if request.think else self.sampler.max_tokens
        reply = self._complete(request, limit)
        self._check_input(expected_tokens, reply.usage.get("input_tokens"))
        return replace(reply, answer=str(reply.answer).strip())

    def _options(self, request: Request) -> dict[str, Any]:
        return super()._options(request) | {"extra_body": self.server_fields()}

    def _png(self, request: Request) -> bytes:
        if self.files:
            return png_bytes(self.files.picture(request.image))
        return super()._png(request)

    def _template_variables(self) -> dict[str, Any]:
        if self.files and not self.files.has_thinking_switch:
            return {}
        return {"enable_thinking": self.sampler.thinking}

    def _check_input(self, expected: int | None, counted: float | None) -> None:
        """Another number of tokens shows another size of picture, or another chat template."""
        if not (self.files and counted) or counted == expected:
            return
        problem = (
            f"The server made {counted} tokens of a picture and its prompt, where "
            f"{self.files.name} would get {expected} here, so their scores are not comparable."
        )
        if self.sampler.strict_prompts:
            raise UserError(
                f"{problem} Check that --model-files is the served model, and start the server "
                "without a chat template or processor settings of its own. To go on as it is, add "
                "--sampler strict_prompts=false."
            )
        if not self._has_warned_of_input:
            self._has_warned_of_input = True
            warn(problem)


class Vllm(ServedChat):
    settings = (*_SERVED_SETTINGS, "reasoning_effort")

    def server_fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "top_k": self.sampler.top_k,
            "min_p": 0.0,
            "repetition_penalty": self.sampler.repetition_penalty,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "watermarking": False,
            "skip_special_tokens": True,
            "chat_template_kwargs": self._template_variables(),
        }
        if self.files:
            # vLLM gives a LoRA its base's processor, so the adapter's settings come with a request.
            fields["mm_processor_kwargs"] = self.files.processor_options
            fields["stop_token_ids"] = self.files.stop_ids
            fields["add_special_tokens"] = self.files.adds_start_token
        return fields


class TransformersServe(ServedChat):
    """It refuses vLLM's fields, and reads `frequency_penalty` as a repetition penalty."""

    settings = _SERVED_SETTINGS

    def __init__(
        self, name: str, sampler: Sampler, connection: Connection, files: "ServedFiles | None"
    ) -> None:
        super().__init__(name, sampler, connection, files)
        if files and files.changes_tile_tokens:
            resolution, tiles = self.sampler.resolution, self.sampler.tiles
            raise UserError(
                f"No request to `transformers serve` can change the size of {name}'s tiles to "
                f"{resolution} px. Serve a copy that has this size, which this command saves:\n"
                'python -c "from visplan.models.loading import load_solver; '
                f"vlm = load_solver({files.name!r}, resolution={resolution}, tiles={tiles}); "
                "vlm.save('copy'); vlm.save_processor('copy')\""
            )

    def server_fields(self) -> dict[str, Any]:
        generation: dict[str, Any] = {
            "do_sample": bool(self.sampler.temperature),  # a temperature alone would stay greedy
            "num_beams": 1,
            "top_k": self.sampler.top_k,
            "min_p": 0.0,
            "typical_p": 1.0,
            "epsilon_cutoff": 0.0,
            "eta_cutoff": 0.0,
            "repetition_penalty": self.sampler.repetition_penalty,
            "no_repeat_ngram_size": 0,
            "min_new_tokens": 0,
            "begin_suppress_tokens": [],
        }
        template = self._template_variables()
        if self.files:
            generation["eos_token_id"] = self.files.stop_ids
            generation["suppress_tokens"] = self.files.spare_ids
            template["processor_kwargs"] = self.files.processor_options
        return {"generation_config": json.dumps(generation), "chat_template_kwargs": template}

    def _complete(self, request: Request, limit: int | None) -> Reply:
        """Returns the reply as it would be decoded here.

        This server also calls a reply cut off if its last allowed token is the end token. Only a
        request for one more token can show that.
        """
        reply = super()._complete(request, limit)
        text, ending = str(reply.answer), reply.ending
        is_full = self.files is not None and self.files.text_tokens(text) == limit
        if ending == "cut_off" and limit and not is_full:
            longer = super()._complete(request, limit + 1)
            if longer.answer == text:
                ending = longer.ending
        if self.files:
            # It leaves end tokens that are not special in the text, and for some models all others.
            if text.endswith(self.files.end_texts):
                ending = None
            text = self.files.without_control_tokens(text)
        return replace(reply, answer=text, ending=ending)


SERVED_CLASSES: dict[ServerKind, type[ServedChat]] = {
    "vllm": Vllm,
    "transformers": TransformersServe,
}
