"""Teach image editors and vision-language models to solve visual puzzles, and measure them."""

from importlib import import_module

TYPE_CHECKING = False  # as in typing, which is slow to import
if TYPE_CHECKING:
    from visplan.api import (
        estimate_sweep,
        evaluate,
        evaluate_benchmarks,
        evaluate_checkpoints,
        generate,
        report,
        rescore,
        score,
        show,
        solve,
        train,
        verify,
        vote,
    )
    from visplan.common.errors import UserError
    from visplan.evaluation.results import Results, load_results
    from visplan.models.families import register_family
    from visplan.puzzles import register_task
    from visplan.training.registry import register_algorithm

__version__ = "0.1.0"

__all__ = [
    "Results",
    "UserError",
    "estimate_sweep",
    "evaluate",
    "evaluate_benchmarks",
    "evaluate_checkpoints",
    "generate",
    "load_results",
    "register_algorithm",
    "register_family",
    "register_task",
    "report",
    "rescore",
    "score",
    "show",
    "solve",
    "train",
    "verify",
    "vote",
]

_MODULES = dict.fromkeys(__all__, "api") | {
    "Results": "evaluation.results",
    "load_results": "evaluation.results",
    "register_algorithm": "training.registry",
    "register_family": "models.families",
    "register_task": "puzzles",
    "UserError": "common.errors",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that `import visplan` loads no library."""
        if name not in _MODULES:
            raise AttributeError(f"module 'visplan' has no attribute '{name}'")
        return getattr(import_module(f"visplan.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
