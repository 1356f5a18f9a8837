"""Moving values into an order and back. Orders are constants to autograd."""

import torch
from torch import Tensor


class Order:
    """The ascending order of `keys` along one axis. Ties keep their places, so it is repeatable.

    Where the keys have length 1 on another axis, everything along that axis moves together.

    >>> order = Order(torch.tensor([3, 1, 2]), -1)
    >>> order.apply(torch.tensor([30, 10, 20])), order.undo(torch.tensor([10, 20, 30]))
    (tensor([10, 20, 30]), tensor([30, 10, 20]))
    """

    def __init__(self, keys: Tensor, axis: int) -> None:
        self.axis = axis
        self.index = keys.detach().argsort(dim=axis, stable=True)

    def apply(self, x: Tensor) -> Tensor:
        return x.gather(self.axis, self.index.expand_as(x))

    def undo(self, x: Tensor) -> Tensor:
        return torch.empty_like(x).scatter_(self.axis, self.index.expand_as(x), x)
