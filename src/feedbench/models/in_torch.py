"""A Model in PyTorch. Where a process group exists, its replicas average their gradients."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from feedbench.models.layers import Activation, Conv, Dense, Dropout, MaxPool, Model, Normalize


class Replica:
    def __init__(self, model: Model, device: str, *, dropout: bool = True) -> None:
        self._network = _Network(model, dropout).to(device)
        if torch.distributed.is_initialized():
            self._network = nn.parallel.DistributedDataParallel(
                self._network, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self._optimizer = torch.optim.SGD(
            self._network.parameters(), model.learning_rate, model.momentum, fused=True
        )

    def step(self, x: Any, y: Any) -> Any:
        """Trains on one batch that is already on the device; gives this replica's loss."""
        self._optimizer.zero_grad()
        loss = functional.cross_entropy(self._network(x), y)
        loss.backward()
        self._optimizer.step()
        return loss.detach()


class _Network(nn.Module):
    def __init__(self, model: Model, dropout: bool) -> None:
        super().__init__()
        self._layers, self._dropout = model.layers, dropout
        self.weights = nn.ParameterList(
            _in_torch_layout(torch.from_numpy(array)) for array in model.initial_weights()
        )
        for layer in model.layers:
            if isinstance(layer, Normalize):
                self.register_buffer("mean", torch.tensor(layer.mean).view(-1, 1, 1))
                self.register_buffer("deviation", torch.tensor(layer.deviation).view(-1, 1, 1))

    def forward(self, x: Any) -> Any:
        remaining = iter(self.weights)
        if x.ndim == 4:
            x = x.permute(0, 3, 1, 2)  # a view: in memory the channels stay last
        for layer in self._layers:
            match layer:
                case Normalize():
                    x = (x - self.mean) / self.deviation
                case Conv(_, _, padding, stride):
                    x = functional.conv2d(x, next(remaining), next(remaining), stride, padding)
                case MaxPool(size, stride):
                    x = functional.max_pool2d(x, size, stride)
                case Dense():
                    x = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
                    kernel, bias = next(remaining), next(remaining)
                    x = torch.addmm(bias, x, kernel)
                case Activation(name):
                    x = getattr(torch, name)(x)
                case Dropout(rate) if self._dropout:
                    x = functional.dropout(x, rate)
        return x


def _in_torch_layout(weight: Any) -> Any:
    if weight.ndim == 4:
        return weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return weight
