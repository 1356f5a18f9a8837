"""One process, or several that torchrun has started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unweather import hardware
from unweather.errors import UnweatherError

# The others wait while the first one validates.
_PATIENCE = timedelta(hours=2)


class Processes(NamedTuple):
    rank: int
    size: int
    device: torch.device

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, batch: int) -> range:
        """This process's places in a batch."""
        return range(batch * self.rank // self.size, batch * (self.rank + 1) // self.size)

    def total(self, value: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(value)
        return value

    def wrap(self, network: nn.Module) -> nn.Module:
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

    def from_first[Result](self, work: Callable[[], Result]) -> Result:
        """The first does it, and all get its result or its error. No disk need be shared."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.first:
            try:
                outcome = [work()]
            except UnweatherError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], UnweatherError):
            raise outcome[0]
        result: Result = outcome[0]
        return result


@contextmanager
def joined(device: torch.device) -> Iterator[Processes]:
    """Each process takes the GPU of its local rank. A group that exists is used as it is."""
    started = dist.is_available() and dist.is_initialized()
    if not started and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes(0, 1, device)
        return
    device = hardware.own_device(device)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    if not started:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield Processes(dist.get_rank(), dist.get_world_size(), device)
    finally:
        if not started:
            dist.destroy_process_group()
