"""A Model in PyTorch. Where a process group exists, its replicas average their gradients."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from feedbench.models import layers
from feedbench.models.layers import Model


class Replica:
    def __init__(self, model: Model, device: str, *, dropout: bool = True) -> None:
        self._network = _Network(model, dropout).to(device)
        self._loss = _ctc if model.reads_sequences else _cross_entropy
        if torch.distributed.is_initialized():
            self._network = nn.parallel.DistributedDataParallel(
                self._network, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        learned = [weight for weight in self._network.parameters() if weight.requires_grad]
        self._optimizer = torch.optim.SGD(learned, model.learning_rate, model.momentum, fused=True)

    def step(self, batch: Mapping[str, Any], alone: bool = False) -> Any:
        """Trains on one batch that is already on the device; gives this replica's loss.

        `alone` leaves out the exchange of gradients.
        """
        self._optimizer.zero_grad()
        with self._network.no_sync() if alone else nullcontext():
            loss = self._loss(self._network(batch["x"]), batch)
            loss.backward()
        self._optimizer.step()
        return loss.detach()


class _Network(nn.Module):
    def __init__(self, model: Model, dropout: bool) -> None:
        super().__init__()
        self._layers, self._dropout = model.layers, dropout
        initial = (_in_torch_layout(torch.from_numpy(array)) for array in model.initial_weights())
        self.weights = nn.ParameterList()
        for layer in model.layers:
            match layer:
                case layers.Normalize(mean, deviation):
                    self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
                    self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1))
                case layers.Conv() | layers.Dense():
                    self.weights.extend([next(initial), next(initial)])
                case layers.Lstm(units):
                    self.lstm = _lstm(next(initial), next(initial), units)

    def forward(self, x: Any) -> Any:
        remaining, samples = iter(self.weights), len(x)
        if x.ndim == 4:
            x = x.permute(0, 3, 1, 2)  # a view: in memory the channels stay last
        for layer in self._layers:
            match layer:
                case layers.Normalize():
                    x = (x - self.mean) / self.deviation
                case layers.Conv(_, _, padding, stride):
                    x = functional.conv2d(x, next(remaining), next(remaining), stride, padding)
                case layers.MaxPool(size, stride):
                    x = functional.max_pool2d(x, size, stride)
                case layers.Dense():
                    x = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
                    kernel, bias = next(remaining), next(remaining)
                    x = torch.addmm(bias, x, kernel)
                case layers.Activation(name):
                    x = getattr(torch, name)(x)
                case layers.Dropout(rate) if self._dropout:
                    x = functional.dropout(x, rate)
                case layers.ClippedRelu(ceiling):
                    x = functional.hardtanh(x, 0.0, ceiling)
                case layers.Context(each_side):
                    x = functional.pad(x, (0, 0, each_side, each_side))
                    x = x.unfold(1, 2 * each_side + 1, 1).permute(1, 0, 3, 2)
                    x = x.flatten(2).flatten(0, 1)
                case layers.Lstm():
                    x = self.lstm(x.unflatten(0, (-1, samples)))[0].flatten(0, 1)
        return x


def _lstm(kernel: Any, bias: Any, units: int) -> Any:
    lstm = nn.LSTM(len(kernel) - units, units)
    gates = torch.arange(4 * units).view(4, units)[[0, 2, 1, 3]].flatten()  # forget before cell
    kernel, bias = kernel[:, gates], bias[gates]
    weights = {"weight_ih_l0": kernel[:-units].T, "weight_hh_l0": kernel[-units:].T}
    lstm.load_state_dict(weights | {"bias_ih_l0": bias, "bias_hh_l0": torch.zeros_like(bias)})
    lstm.bias_hh_l0.requires_grad_(False)  # with two that learn, the bias would move twice as fast
    return lstm


def _cross_entropy(logits: Any, batch: Mapping[str, Any]) -> Any:
    return functional.cross_entropy(logits, batch["y"])


def _ctc(logits: Any, batch: Mapping[str, Any]) -> Any:
    y, frames = batch["y"], batch["x_len"]
    by_time = logits.unflatten(0, (-1, len(y))).log_softmax(-1)
    losses = functional.ctc_loss(
        by_time, y, frames, batch["y_len"], logits.shape[-1] - 1, "none", zero_infinity=True
    )
    return (losses / frames.to(losses.device, non_blocking=True)).mean()


def _in_torch_layout(weight: Any) -> Any:
    if weight.ndim == 4:
        return weight.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    return weight
