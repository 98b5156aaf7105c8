"""The forward and backward passes of one step, in micro-batches and over all processes."""

import math
from contextlib import AbstractContextManager, nullcontext

import torch
from accelerate import Accelerator
from accelerate.utils.memory import clear_device_cache
from peft.helpers import disable_input_dtype_casting
from peft.tuners.lora import LoraLayer
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from visplan.common.console import notice, warn
from visplan.common.distributed import DistributedContext
from visplan.common.errors import UserError, is_out_of_memory
from visplan.common.seeds import derive_seed
from visplan.models import devices
from visplan.models.blocks import BlockRunner
from visplan.models.model import Model, Sample
from visplan.training.algorithm import Algorithm
from visplan.training.plan import Plan, has_blocks, measure_activations


class Backward:
    """On a CPU it does as the config says. On a GPU it also chooses what the config leaves open."""

    def __init__(
        self,
        model: Model,
        algorithm: Algorithm,
        accelerator: Accelerator,
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self._model, self._algorithm = model, algorithm
        self._accelerator, self._optimizer = accelerator, optimizer
        self._settings = settings = algorithm.config.train
        self._distributed = DistributedContext(accelerator.process_index, accelerator.num_processes)
        self.plan: Plan | None = None  # made at the first step on a GPU
        self.blocks: BlockRunner | None = None
        on_gpu = devices.free_gpu_memory(accelerator.device) is not None
        if on_gpu:
            is_auto = settings.is_auto("compile")
            compiled = has_blocks(model) if is_auto else settings.compile
            self.blocks = BlockRunner(model, compiled, may_fall_back=is_auto)
        has_autocast = on_gpu and accelerator.mixed_precision != "no"
        self._casts_lora_inputs = not has_autocast or _has_adapted_encoders(model)
        # Once DDP has begun to sum gradients, no process can give up a step and repeat it. So on
        # several GPUs, each first tries its plan alone, and DDP wraps the model after that.
        self._tries_alone = on_gpu and accelerator.num_processes > 1 and not settings.sharded
        is_bare = settings.sharded or self._tries_alone
        self._wrapped = model if is_bare else accelerator.prepare(model)

    def compute_gradients(self, samples: list[Sample], step_seed: int) -> Tensor:
        """Leaves the gradients on the weights, and returns the global batch's mean loss."""
        own_weight = torch.tensor(float(sum(sample.weight for sample in samples)))
        weight = float(self._sum(own_weight))
        # peft would cast each LoRA input to fp32, only for autocast to cast it back.
        with disable_input_dtype_casting(self._model, active=not self._casts_lora_inputs):
            if self.blocks is None:
                return self._sum(self._accumulate(samples, step_seed, weight))
            if self._distributed.world_size == 1:
                return self._accumulate_with_retries(samples, step_seed, weight)
            if self._tries_alone:
                self._accumulate_with_retries(samples, step_seed, weight)
                self._optimizer.zero_grad()
                self._wrapped, self._tries_alone = self._accelerator.prepare(self._model), False
            elif self.plan is None:
                self._make_plan(samples, step_seed)
            return self._sum(self._accumulate(samples, step_seed, weight))

    def describe(self) -> str:
        """Returns the plan that the steps follow on a GPU, once there has been one."""
        if not (self.plan and self.blocks):
            return ""
        return f"{self.plan}, compiled" if self.blocks.is_compiled else str(self.plan)

    def _accumulate(self, samples: list[Sample], step_seed: int, weight: float) -> Tensor:
        """The loss is divided by the global batch's weight, however the batch is split up."""
        accelerator, micro_batches = self._accelerator, self._micro_batches(samples)
        loss = torch.zeros((), device=accelerator.device)
        torch.manual_seed(derive_seed(step_seed, accelerator.process_index))  # for any dropout
        for number, (micro_batch, counts) in enumerate(micro_batches, start=1):
            # FSDP reduces after each micro-batch, because waiting would keep whole gradients.
            syncs = number == len(micro_batches) or self._settings.sharded
            with nullcontext() if syncs else accelerator.no_sync(self._wrapped), self._attention():
                with accelerator.autocast():
                    summed = self._algorithm.loss(self._wrapped, micro_batch, step_seed)
                share = summed * (1 / weight if counts else 0.0)
                # Gradients are averaged over processes, and we want their sum.
                accelerator.backward(share * accelerator.num_processes)
            loss = loss + share.detach()
        return loss

    def _micro_batches(self, samples: list[Sample]) -> list[tuple[list[Sample], bool]]:
        """Returns the micro-batches, each with whether its loss counts."""
        count = self._settings.accumulation
        if self.plan and self._settings.is_auto("accumulation"):
            count = math.ceil(len(samples) / self.plan.micro_batch)
        count = min(count, len(samples))
        groups = [samples[start::count] for start in range(count)]
        if not self._settings.sharded:
            return [(group, True) for group in groups]
        # Every process must go through the blocks equally often, or the others wait for ever.
        passes = [(part, True) for group in groups for part in self._model.passes(group)]
        missing = max(self._distributed.gather([len(passes)])) - len(passes)
        return passes + [(samples[:1], False)] * missing

    def _attention(self) -> AbstractContextManager[object]:
        """On a CPU, the backward pass of fused bf16 attention is slower than the plain formula."""
        accelerator = self._accelerator
        is_slow = accelerator.device.type == "cpu" and accelerator.mixed_precision == "bf16"
        if is_slow and self._model.form == "drawn":
            return sdpa_kernel(SDPBackend.MATH)
        return nullcontext()

    def _sum(self, value: Tensor) -> Tensor:
        if self._distributed.world_size == 1:
            return value
        total: Tensor = self._accelerator.reduce(value.to(self._accelerator.device), "sum")
        return total

    # Fitting a step into a GPU's memory

    def _accumulate_with_retries(
        self, samples: list[Sample], step_seed: int, weight: float
    ) -> Tensor:
        """Repeats the passes in a lower plan, or without the compiler, until they succeed."""
        assert self.blocks is not None
        while True:
            try:
                if self.plan is None:
                    self._make_plan(samples, step_seed)
                return self._accumulate(samples, step_seed, weight)
            except UserError:
                raise
            except Exception as error:
                if is_out_of_memory(error):
                    can_retry = self._lower_plan()
                else:
                    can_retry = self.blocks.fall_back(error)
                if not can_retry:
                    raise
            # Outside the handler, whose traceback would keep the activations alive.
            self._optimizer.zero_grad()
            clear_device_cache(garbage_collection=True)

    def _make_plan(self, samples: list[Sample], step_seed: int) -> None:
        assert self.blocks is not None
        examples = math.ceil(self._settings.batch_size / self._distributed.world_size)
        most_samples = examples * self._algorithm.samples_per_example
        plan = Plan.fastest(self._model, self._settings, most_samples)
        if self._settings.sharded:
            plan = plan.smallest()
        elif plan != plan.smallest():
            plan = self._fitted(plan, samples, step_seed)
        self.plan, self.blocks.checkpointed = plan, plan.checkpointed
        if self._distributed.is_main_process:
            notice(f"Training in {self.describe()}.")

    def _fitted(self, plan: Plan, samples: list[Sample], step_seed: int) -> Plan:
        model = self._model
        largest = max(samples, key=lambda each: sum(map(torch.numel, each.tensors.values())))
        with self._accelerator.autocast():
            activations = measure_activations(model, lambda: model([largest], step_seed))
        # Each trained weight gets a gradient and a copy in half precision, and then two moments.
        bytes_a_weight = 6 if self._optimizer.state else 14
        to_come = bytes_a_weight * sum(map(torch.numel, model.trainable().values()))
        free = devices.free_gpu_memory(self._accelerator.device) or 0
        plan = plan.fitted(activations, free - to_come)
        if plan.micro_batch > 1:
            torch.compiler.reset()  # after a second size, it would compile slower, general kernels
        return plan

    def _lower_plan(self) -> bool:
        """Says whether there was a plan that needs less memory."""
        if not (self.plan and self.blocks):
            return False
        lower = self.plan.lowered(blocks=math.ceil(self.plan.most_checkpointed / 8))
        if lower is None:
            return False
        warn(f"The GPU ran out of memory in {self.plan}. The step is repeated in {lower}.")
        self.plan, self.blocks.checkpointed = lower, lower.checkpointed
        return True


def _has_adapted_encoders(model: Model) -> bool:
    """Says whether an earlier adapter lies on a frozen part, which runs without autocast."""
    layers = model.network.named_modules()
    return any(
        isinstance(layer, LoraLayer) and not model.is_trained(name) for name, layer in layers
    )
