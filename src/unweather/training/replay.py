"""Launching a step's kernels as one CUDA graph. One by one, a small network leaves a GPU idle."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

# cuDNN chooses its kernels, and optimizers make their state, in the first calls.
_PLAIN_CALLS = 3


class Replay[Result]:
    """`work` must run the same kernels whenever its inputs have the same shapes, and never wait for
    the GPU. What it returns is written over by the next call.
    """

    def __init__(self, work: Callable[..., Result], stream: torch.cuda.Stream) -> None:
        self.work, self.stream = work, stream
        self.calls: Counter[object] = Counter()
        self.recorded: tuple[torch.cuda.CUDAGraph, list[Tensor], Result] | None = None

    def __call__(self, *inputs: Tensor) -> Result:
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.calls:
            self.calls.clear()
            self.recorded = None
        self.calls[shapes] += 1
        with torch.cuda.device(self.stream.device):
            if self.calls[shapes] <= _PLAIN_CALLS:
                return self._plainly(inputs)
            graph, slots, result = self.recorded = self.recorded or self._record(inputs)
            for slot, tensor in zip(slots, inputs, strict=True):
                slot.copy_(tensor, non_blocking=True)
            graph.replay()
        return result

    def _plainly(self, inputs: tuple[Tensor, ...]) -> Result:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            result = self.work(*(tensor.to(self.stream.device) for tensor in inputs))
        torch.cuda.synchronize()
        return result

    def _record(
        self, inputs: tuple[Tensor, ...]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        graph = torch.cuda.CUDAGraph()
        slots = [tensor.to(self.stream.device, copy=True) for tensor in inputs]
        # The loader pins memory in another thread meanwhile.
        with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
            return graph, slots, self.work(*slots)
