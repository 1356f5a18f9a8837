"""One step of training: over the parts of a batch, and over the processes that share it."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from unweather import ops
from unweather.models import contract_of
from unweather.training.problem import Problem
from unweather.training.processes import Processes
from unweather.training.state import State


class Learner:
    def __init__(
        self, state: State, problem: Problem, processes: Processes, precision: torch.dtype
    ) -> None:
        self.state, self.problem, self.processes = state, problem, processes
        self.precision, self.mixed = precision, precision != torch.float32
        self.shared = processes.wrap(state.network)

    def learn(self, inputs: Tensor, targets: Tensor) -> float | None:
        """Take one step and return its loss, or None if it was not finite and changed nothing."""
        state, network = self.state, self.state.network
        # For dropout and the like, which then need no state of their own in a checkpoint.
        seeds = np.random.SeedSequence([state.recipe.seed, state.step, self.processes.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        buffers = [buffer.clone() for buffer in network.buffers()]
        network.train().zero_grad()

        loss = self.processes.total(self._backward(inputs, targets))
        norm = nn.utils.clip_grad_norm_(network.parameters(), state.recipe.optimizer.clip)
        finite = bool((loss + norm).isfinite())
        if finite:
            state.update()
        else:
            for buffer, before in zip(network.buffers(), buffers, strict=True):
                buffer.copy_(before)
        state.step += 1
        return loss.item() if finite else None

    def _backward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Returns this process's part of the whole batch's mean loss."""
        recipe, device = self.state.recipe, self.processes.device
        batch, total = recipe.stage_at(self.state.step).batch, torch.zeros((), device=device)
        count = min(recipe.accumulate, len(inputs))
        parts = zip(inputs.tensor_split(count), targets.tensor_split(count), strict=True)
        for done, (given, wanted) in enumerate(parts, 1):
            given = given.to(device, non_blocking=True)
            given = given if contract_of(self.state.network).channels_last else given.contiguous()
            waits = done < count and isinstance(self.shared, nn.parallel.DistributedDataParallel)
            with self.shared.no_sync() if waits else nullcontext():  # type: ignore[operator]
                with ops.fast_kernels(), torch.autocast(device.type, torch.bfloat16, self.mixed):
                    output = self.shared(given)
                loss = self.problem.loss(output.float(), wanted.to(device)) * (len(given) / batch)
                # The processes' gradients are averaged, and these must add up.
                torch.autograd.backward(loss * self.processes.size)
            total += loss.detach()
        return total
