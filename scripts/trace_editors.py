"""Counts a training step of each large editor at full size, with no GPU and no weights.

python scripts/trace_editors.py [CONFIG ...]

The model runs on uninitialised tensors, whose pages are never touched: an operator on large
floating-point tensors is counted, and only its output's shape is worked out. A compiled block goes
through the real Dynamo, AOTAutograd and Inductor's scheduler, and stops before code generation.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from torch._inductor.compile_fx import compile_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from visplan.common.distributed import SINGLE_PROCESS
from visplan.models.blocks import BlockRunner
from visplan.models.devices import DevicePlacement
from visplan.models.families import PUBLISHED, family_named
from visplan.models.model import Model, Sample, parameter_count
from visplan.training.config import RunConfig, load_config
from visplan.training.dataloader import BatchDataset, RunData, pair_of
from visplan.training.model_setup import make_trainable
from visplan.training.plan import Activations, Plan, measure_activations

CONFIGS = [f"editors/{name}" for name in dict.fromkeys(family for family, _ in PUBLISHED.values())]
STREAMED = ["data.train.count=null", "data.validation=null", "data.test=null"]

_CARD_BYTES = 84.5e9  # an 80 GB H100 has 85.5e9, of which CUDA itself takes some
# The fixed settings that are compared with: every block checkpointed, in this many micro-batches.
_FIXED_ACCUMULATION = {"editors/qwen-image-edit": 4, "editors/bagel": 4}
_LARGE = 2**15
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "lift_fresh")


class Shape(NamedTuple):
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "Shape":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def empty(self, device: str = "cpu") -> Tensor:
        tensor = torch.empty_strided(self.size, self.stride, dtype=self.dtype, device=device)
        return tensor if self.dtype.is_floating_point or self.dtype.is_complex else tensor.zero_()


@dataclass
class Count:
    operators: int = 0  # those that launch a kernel: no views, and no bare allocations
    flops: int = 0  # of matrix products, convolutions and attention


class Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.count, self._is_fused = Count(), False
        self._outputs: dict[str, Any] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def of(self, work: Callable[[], object]) -> Count:
        self.count = count = Count()
        work()
        self.count = Count()
        return count

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view or func.__name__.startswith(_NO_KERNEL):
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prims"):
            with self, self._fused(False):  # a custom operator launches all that is inside it
                cpu = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return func.redispatch(cpu, *args, **kwargs)
        output = self._run(func, args, kwargs)
        self.count.operators += not self._is_fused
        self.count.flops += _flops(func, args, kwargs, output)
        return output

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not any(each.numel() > _LARGE and each.dtype not in _EXACT for each in tensors):
            return func(*args, **kwargs)
        if func._schema.is_mutable:
            return kwargs.get("out", args[0])
        key = repr((func, tree_map_only(Tensor, Shape.of, (args, kwargs))))
        if key not in self._outputs:
            given, named = tree_map_only(
                Tensor, lambda x: Shape.of(x).empty("meta"), (args, kwargs)
            )
            named |= {"device": "meta"} if "device" in named else {}
            try:
                self._outputs[key] = func(*given, **named)
            except NotImplementedError:  # the shape depends on a mask's values
                return func(*args, **kwargs)
        return tree_map_only(Tensor, lambda each: Shape.of(each).empty(), self._outputs[key])

    @contextmanager
    def _fused(self, is_fused: bool) -> Iterator[None]:
        earlier, self._is_fused = self._is_fused, is_fused
        try:
            yield
        finally:
            self._is_fused = earlier

    def compile_graph(self, graph: Any, inputs: Any, **_: Any) -> Any:
        """In place of Inductor's code generation. The result counts as the scheduler's kernels."""
        kernels = _kernels(graph, inputs)

        def run(arguments: list[Any]) -> Any:
            self.count.operators += kernels
            with self._fused(True):
                return graph(*arguments)

        vars(run)["_boxed_call"] = True
        return run


_EXACT = (torch.uint8, torch.bool, torch.int32, torch.int64)  # pixels, masks and token ids


def _kernels(graph: Any, inputs: Any) -> int:
    from copy import deepcopy

    from torch._guards import detect_fake_mode
    from torch._inductor.compile_fx import (
        fake_tensor_prop,
        record_original_output_strides,
    )
    from torch._inductor.debug import DebugContext
    from torch._inductor.fx_passes.post_grad import view_to_reshape
    from torch._inductor.graph import GraphLowering
    from torch._inductor.ir import MultiOutput
    from torch._inductor.scheduler import NopKernelSchedulerNode
    from torch._inductor.utils import shape_env_from_inputs
    from torch._inductor.virtualized import V

    view_to_reshape(graph)
    graph.recompile()
    copy = torch.fx.GraphModule(graph, deepcopy(graph.graph))
    with torch.no_grad():
        fake_tensor_prop(copy, inputs)
    record_original_output_strides(copy)
    with V.set_fake_mode(detect_fake_mode(inputs)), V.set_debug_handler(DebugContext()):
        lowering = GraphLowering(copy, inputs, shape_env_from_inputs(inputs))
        with V.set_graph_handler(lowering), V.set_extern_kernel_nodes([]):
            lowering.run(*inputs)
            lowering.init_wrapper_code()
            lowering._update_scheduler()
    return sum(
        not isinstance(node, NopKernelSchedulerNode) and not isinstance(node.node, MultiOutput)
        for node in lowering.scheduler.nodes
    )


def _flops(func: Any, args: Any, kwargs: Any, output: Any) -> int:
    """Attention's backward pass counts as twice its forward pass, and a causal one as half."""
    if "scaled_dot_product" in func.__name__:
        named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        named |= kwargs
        forward = 4 * named["query"].numel() * named["key"].shape[2]
        return int(forward * (1 + ("backward" in func.__name__)) // (1 + named.get("is_causal", 0)))
    formula = flop_registry.get(func.overloadpacket)
    return int(formula(*args, **kwargs, out_val=output)) if formula else 0


def build(config: RunConfig, placement: DevicePlacement) -> Model:
    """With random weights, at the size of the config's base."""
    own = str(config.model.family), config.model.architecture
    name, architecture = PUBLISHED.get(str(config.model.base), own)
    family = family_named(name)
    torch.set_default_dtype(placement.dtype)
    try:
        with placement.device:
            model = family.create(family.architecture_settings.parse(architecture))
    finally:
        torch.set_default_dtype(torch.float32)
    model.placement = placement
    return make_trainable(model.requires_grad_(False), config).train()


def with_train(config: RunConfig, **changes: object) -> RunConfig:
    return config.model_copy(update={"train": config.train.model_copy(update=changes)})


class Trace:
    """Inside `with Counter()`. The encoders have run, so the counts are of the network alone."""

    def __init__(self, config: RunConfig, counter: Counter) -> None:
        self.config, self.counter = config, counter
        config = with_train(config, gradient_checkpointing=False)
        self.model = model = build(config, DevicePlacement(dtype=torch.bfloat16))
        for weight in model.trainable().values():
            weight.data = weight.data.float()
        self.data = RunData(config.data, config.seed, model.form)
        dataset = BatchDataset(self.data, model.preparer(), config.train.batch_size, SINGLE_PROCESS)
        self.samples = dataset.batch(0).samples

    def loss(self, samples: list[Sample]) -> Tensor:
        with self.model.mixed_precision():
            loss: Tensor = self.model(samples, 0)
        return loss

    def one_pass(self, micro_batch: int) -> Count:
        samples = self.samples[:micro_batch]
        self.model.precompute_batch(samples)
        self.model.zero_grad()
        return self.counter.of(lambda: self.loss(samples).backward())

    def a_step(self, operators_a_pass: int, micro_batch: int) -> int:
        """Each pass after the first also adds to every gradient."""
        passes = -(-len(self.samples) // micro_batch)
        return passes * operators_a_pass + (passes - 1) * len(self.model.trainable())

    def free_bytes(self) -> float:
        """On the card, once the weights and any resident encoders are there."""
        pair = pair_of(self.data.training_example(0), self.data.prompt_format, 0)
        weights = parameter_count(self.model) + self.model.footprint(*pair).resident_parameters
        trained = sum(map(torch.numel, self.model.trainable().values()))
        return _CARD_BYTES - 2 * weights - 16 * trained


def model_flops(config: RunConfig) -> float:
    """Of one sample's forward and backward pass, without encoders or any recomputation."""
    with Counter() as counter:
        trace = Trace(config, counter)
        return trace.one_pass(len(trace.samples)).flops / len(trace.samples)


class Findings(NamedTuple):
    plan: Plan
    sample_bytes: int
    graph_breaks: int
    recomputed_share: float
    fixed_operators: int
    operators: int


def findings(name: str) -> Findings:
    config = load_config(name, [*STREAMED, "train.accumulation=auto"])
    config = load_config(config.as_dict(), ["train.gradient_checkpointing=auto"])
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    with Counter() as counter:
        trace = Trace(config, counter)
        model, size = trace.model, config.train.batch_size
        blocks = BlockRunner(model, compiled=True, may_fall_back=False)
        blocks.is_compiled, blocks.checkpointed = False, len(model.blocks())
        fixed_size = max(1, size // _FIXED_ACCUMULATION.get(name, 2))
        fixed = trace.a_step(trace.one_pass(fixed_size).operators, fixed_size)

        # Compiling is slow, so it is done for two samples only.
        backend = partial(compile_fx, inner_compile=counter.compile_graph)
        blocks.is_compiled, blocks.checkpointed = True, 0
        with (
            torch.compiler.set_stance(force_backend=lambda *given: backend(*given)),
            torch._functorch.config.patch(enable_autograd_cache=False),
            disable_input_dtype_casting(model),
        ):
            two = measure_activations(model, lambda: trace.loss(trace.samples[:2]))
            halves = [kept // 2 for kept in two.blocks]
            one = Activations(halves, two.block_input // 2, two.outside // 2)
            plan = Plan.fastest(model, config.train, size).fitted(one, trace.free_bytes())
            blocks.checkpointed = plan.checkpointed
            ours = trace.one_pass(2)
        blocks.is_compiled, blocks.checkpointed = False, 0
        eager = trace.one_pass(2)
        # What a family does for each sample lies outside the compiled graphs.
        more = max(0, trace.one_pass(plan.micro_batch).operators - eager.operators)
    breaks = sum(torch._dynamo.utils.counters["graph_break"].values())
    operators = trace.a_step(ours.operators + more, plan.micro_batch)
    return Findings(plan, one.peak(1, 0), breaks, 1 - eager.flops / ours.flops, fixed, operators)


def main(names: list[str]) -> None:
    print("| Config | Plan for 80 GB | GB a sample | Graph breaks | FLOPs recomputed ", end="")
    print("| Operators a step: fixed settings | default | Ratio |\n" + "|---" * 8 + "|")
    for name in names or CONFIGS:
        plan, size, breaks, recomputed, fixed, ours = findings(name)
        figures = f"{size / 1e9:.1f} | {breaks} | {recomputed:.1%} | {fixed:,} | {ours:,}"
        print(f"| {name} | {plan} | {figures} | {ours / fixed:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
