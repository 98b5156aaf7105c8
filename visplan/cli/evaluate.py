"""`visplan eval`, `score`, `vote` and `rescore`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from visplan import api
from visplan.cli.options import Split
from visplan.models.settings import Attention

_HOSTED = Parameter(group="Hosted models")


def evaluate(
    *,
    model: str,
    data: str,
    out: Path,
    k: int = 5,
    split: Split | None = None,
    limit: int | None = None,
    shape: list[str] | None = None,
    size: list[str] | None = None,
    question: list[str] | None = None,
    lora: Path | None = None,
    seed: int = 0,
    batch_size: int = 16,
    sampler: list[str] | None = None,
    precision: Literal["auto", "fp32", "bf16"] = "auto",
    quantize: Literal["nf4"] | None = None,
    attention: Attention | None = None,
    form: Literal["drawn", "written"] | None = None,
    step_by_step: bool = False,
    strategy: list[str] | None = None,
    shuffle_pictures: bool = False,
    fit_on: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
    base_url: Annotated[str | None, _HOSTED] = None,
    api_key_env: Annotated[str | None, _HOSTED] = None,
    concurrency: Annotated[int | None, _HOSTED] = None,
    timeout: Annotated[float | None, _HOSTED] = None,
    retries: Annotated[int | None, _HOSTED] = None,
    price: Annotated[list[str] | None, _HOSTED] = None,
    max_cost: Annotated[float | None, _HOSTED] = None,
    server: Annotated[Literal["vllm", "transformers", "other"] | None, _HOSTED] = None,
    model_files: Annotated[str | None, _HOSTED] = None,
) -> None:
    """Give a model k attempts at each puzzle, and report PASS@k. The same command resumes.

    Args:
        model: A run folder, a model folder, a Hub id, visplan-maze or visplan-queens; a hosted
            model as openai:NAME, openai-image:NAME, gemini:NAME or seedream:NAME; your own function
            as python:FILE_OR_MODULE:NAME; or one of the baselines oracle, random and blind.
            RUN/checkpoints/step-N is one checkpoint, and RUN/checkpoints is all of them, which
            gives a curve of PASS@1 against steps.
        data: A generated folder, an AMAZE folder or file, a Hub dataset id, or a benchmark. With
            `all`, it runs every benchmark that the model can answer, and gives one table. With
            a clone of DiffThinker's repository, it runs that suite, and sets the model's row
            beside the published ones.
        out: The folder for records.jsonl, summary.json, report.html and the drawings.
        k: The number of attempts at each puzzle.
        split: The split to use. The default is test, or the only split that the data has.
        limit: Take only this many puzzles, spread evenly over the questions, shapes and sizes.
            The sample is the same every time, and a smaller one is part of a larger one.
        shape: Take only puzzles of these shapes, such as square,hexagon.
        size: Take only puzzles of these sizes, such as 8, 3-8 or 4,8,16.
        question: Take only these questions, such as verify,plan.
        lora: A LoRA file from DiffSynth-Studio, ai-toolkit, musubi-tuner, SimpleTuner, diffusers,
            peft or `visplan export`, to load on top of --model.
        seed: The random seed. Each attempt gets its own from this, its puzzle and its number.
        batch_size: The inference batch size.
        sampler: A sampler setting to change, such as steps=16. May be repeated.
        precision: The precision of the weights. With auto, it is bf16 on a GPU that supports that.
        quantize: Load the weights with 4-bit quantization.
        attention: The attention backend. By default, diffusers and transformers use sdpa.
        form: For a Python function, ask for drawn or written answers. By default, each question
            is asked as it is stored.
        step_by_step: Ask for a chain of thought before each answer.
        strategy: Also try step-by-step or self-check, and report it beside the plain score.
        shuffle_pictures: As a control, ask each puzzle with another puzzle's picture.
        fit_on: The training data of the blind baseline. The default is the train split of --data,
            or else generated puzzles.
        name: What reports call the model.
        overwrite: Replace the results that the folder already holds, once the new ones are whole.
        base_url: The API's address, if it is not the provider's own.
        api_key_env: The environment variable that holds the key. A server at --base-url gets
            this key and no other.
        concurrency: The number of requests in flight at once. The default is 4.
        timeout: Seconds for one try, up to its last byte. The default is 300.
        retries: How often to retry after a timeout, a rate limit or a provider's fault. The default
            is 5.
        price: input=N or output=N for a million tokens, or picture=N. May be repeated.
        max_cost: Stop before the total cost of this folder's requests would pass this amount.
        server: What runs at --base-url. By default, the server is asked. vllm and transformers get
            the settings of a model that runs here, and any other chooses its own.
        model_files: The folder or the Hub id of a served model, for its processor and the settings
            that it was trained with. The default is where the server loaded it from.
    """
    from visplan.common.errors import UserError
    from visplan.common.settings import assignment
    from visplan.data.suite import suite_folders
    from visplan.evaluation.run_files import is_checkpoints_folder

    hosted = {
        "base_url": base_url,
        "api_key_env": api_key_env,
        "concurrency": concurrency,
        "timeout": timeout,
        "retries": retries,
        "price": price and dict(map(assignment, ",".join(price).split(","))),
        "max_cost": max_cost,
        "server": server,
        "model_files": model_files,
    }
    options: dict[str, Any] = {
        **_part_of_data(limit, shape, size, question),
        "lora": lora,
        "k": k,
        "out": out,
        "split": split,
        "seed": seed,
        "batch_size": batch_size,
        "sampler": dict(map(assignment, sampler or [])),
        "precision": precision,
        "quantize": quantize,
        "attention": attention,
        "form": form,
        "step_by_step": step_by_step,
        "strategies": ",".join(strategy or []),
        "shuffle_pictures": shuffle_pictures,
        "fit_on": fit_on,
        "hosted": {key: value for key, value in hosted.items() if value is not None},
        "name": name,
        "overwrite": overwrite,
        "verbose": True,
    }
    is_curve = is_checkpoints_folder(Path(model).expanduser().resolve())
    is_all = data == "all" and not any(Path(data).rglob("*.parquet"))  # a dataset may be called so
    if not (is_all or suite_folders(Path(data).expanduser())):
        (api.evaluate_checkpoints if is_curve else api.evaluate)(model, data, **options)
    elif is_curve:
        raise UserError(
            f"Give one checkpoint with --data {data}, or one benchmark with all of them."
        )
    else:
        api.evaluate_benchmarks(model, data, **options)


def score(
    *,
    data: str,
    answers: Path,
    out: Path,
    split: Split | None = None,
    limit: int | None = None,
    shape: list[str] | None = None,
    size: list[str] | None = None,
    question: list[str] | None = None,
    overwrite: bool = False,
) -> None:
    """Judge answers that were made elsewhere, and report PASS@k.

    Args:
        data: A generated folder, an AMAZE folder or file, a Hub dataset id, or a benchmark.
        answers: A folder of drawings or replies, each with its puzzle's id in its name, and perhaps
            attempt001. Or a CSV or JSON Lines file with `id`, and `file` or `text`, in which rows
            with the same id are attempts at one puzzle.
        out: The folder for records.jsonl, summary.json and report.html.
        split: The split to use. The default is test, or the only split that the data has.
        limit: Score only the sample of this size that `visplan eval --limit` takes.
        shape: Score only puzzles of these shapes, such as square,hexagon.
        size: Score only puzzles of these sizes, such as 8, 3-8 or 4,8,16.
        question: Score only these questions, such as verify,plan.
        overwrite: Replace the results that the folder already holds, once the new ones are whole.
    """
    part = _part_of_data(limit, shape, size, question)
    api.score(data, answers, out=out, split=split, overwrite=overwrite, verbose=True, **part)


def _part_of_data(
    limit: int | None, shape: list[str] | None, size: list[str] | None, question: list[str] | None
) -> dict[str, Any]:
    """Each of these flags may be repeated, and may hold a list."""
    lists = {"shape": shape, "size": size, "question": question}
    return {"limit": limit} | {name: ",".join(given) for name, given in lists.items() if given}


def vote(
    *results: Path, data: str, out: Path, split: Split | None = None, overwrite: bool = False
) -> None:
    """Take the majority of several models' answers, written or drawn, and report its score too.

    Args:
        results: Folders that eval or score wrote, or runs. A tie goes to the earlier one.
        data: The data that all of them answered.
        out: The folder for records.jsonl, summary.json and report.html.
        split: The split to use. The default is test, or the only split that the data has.
        overwrite: Replace the results that the folder already holds.
    """
    api.vote(results, data, out=out, split=split, overwrite=overwrite, verbose=True)


def rescore(*results: Path, data: str | None = None, split: Split | None = None) -> None:
    """Score stored answers again with today's verifiers. No model is asked.

    The earlier verdicts are kept in each folder's earlier/.

    Args:
        results: Folders that eval, score, vote, play, train or sweep wrote.
        data: Where the data is now, if it has moved. A training config stands for its data.test.
        split: The split that was answered. By default it is found from the puzzles' ids.
    """
    api.rescore(*results, data=data, split=split, verbose=True)
