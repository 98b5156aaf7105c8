"""A run's tests: its saved model on every test set, and its base on the same puzzles."""

from collections.abc import Mapping
from typing import Any

from accelerate.utils.memory import clear_device_cache

from visplan.common.distributed import DistributedContext
from visplan.data.sets import PuzzleSet
from visplan.evaluation.predictors import predictor_of
from visplan.evaluation.results import SUMMARY, Results
from visplan.evaluation.run_files import BASE_EVAL, EVAL, MAIN_TEST, place_of_test
from visplan.evaluation.runner import evaluate
from visplan.evaluation.writing import OtherResultsError
from visplan.models.loading import load_to_answer
from visplan.reports.page import write_page
from visplan.training.config import RunConfig
from visplan.training.dataloader import disk_cache
from visplan.training.logger import MetricsLogger
from visplan.training.run_folder import RunFolder

_TEST_AGAIN = "Put those settings back, or move that folder away to test the model anew."


def run_tests(
    config: RunConfig,
    test_sets: Mapping[str, PuzzleSet],
    model: str,
    base: str | None,
    logger: MetricsLogger,
    distributed: DistributedContext,
) -> list[Results]:
    """Returns the model's results on each test set, and then those of its base, if one is given."""
    if not test_sets:
        return []
    folder = RunFolder(config.out)
    is_new = MAIN_TEST in test_sets and not (folder.eval / SUMMARY).exists()
    # Frozen encoders are the same before and after, so each picture is encoded once for both.
    shares_encodings = base is not None and config.objective.get("vision") != "adapted"
    cache = disk_cache(folder.cache, config.train.cache_gb, distributed)

    def test(name: str, sampler: Mapping[str, Any], results_name: str) -> list[Results]:
        # The model before this one must have left the device.
        clear_device_cache(garbage_collection=True)
        loaded = load_to_answer(name, sampler, config.runtime)
        if shares_encodings and loaded.model.placement.quantize == config.model.quantize:
            loaded.model.cache = cache
        predictor, results = predictor_of(loaded), []
        for set_name, puzzles in test_sets.items():
            out = place_of_test(folder.path, set_name) / results_name
            try:
                results.append(evaluate(predictor, puzzles, out, config.eval, distributed))
            except OtherResultsError as error:
                raise error.advising(_TEST_AGAIN) from None
        return results

    results = test(model, config.sampler, EVAL)
    if base is not None:
        logger.notice(
            "Testing the base model on the same puzzles. eval.base=false leaves this out."
        )
        # A base that was not trained on its own estimates would only be confused by them.
        sampler = {
            key: value for key, value in config.sampler.items() if key != "self_conditioning"
        }
        results += test(base, sampler, BASE_EVAL)
    if distributed.is_main_process:
        # The tuned model's page shows the base's scores too, so the pages come last.
        for each in results:
            assert each.test_set is not None
            write_page(each, each.test_set)
        if is_new:
            scores = _test_metrics(results[0])
            logger.start(config)
            logger.log_to_wandb(folder.finished_at(), scores)
    return results


def _test_metrics(results: Results) -> dict[str, float | None]:
    """Returns each PASS@k under its name in W&B, which ends in the task if there are several."""
    tasks, metrics = results.summary["tasks"], {}
    for scores in tasks:
        ending = f"/{scores['task']}" if len(tasks) > 1 else ""
        for k in range(1, results.summary["k"] + 1):
            metrics[f"test_pass@{k}{ending}"] = scores[f"pass@{k}"]
    return metrics
