"""Builds and trains a Model in PyTorch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from feedbench.models import layers, own
from feedbench.models.layers import Model
from feedbench.models.sites import Site, initial_weights, padding_before, sites


class Replica:
    """A Replica is one copy of a model. In a process group, replicas average their gradients."""

    def __init__(self, model: Model, device: str, *, dropout: bool = True) -> None:
        self._model, self._device_type = model, torch.device(device).type
        self.network = (_users if model.builders else _Network)(model).to(device).train(dropout)
        for module in self.network.modules():
            if isinstance(module, nn.RNNBase) and not dropout:
                module.train().dropout = 0.0  # cuDNN has no backward pass in inference mode
        self._learned = [weight for weight in self.network.parameters() if weight.requires_grad]
        own.require_weights(len(self._learned))
        if torch.distributed.is_initialized():
            self.network = nn.parallel.DistributedDataParallel(
                self.network, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        rate = model.learning_rate
        if model.optimizer == "adam":
            self.optimizer = torch.optim.Adam(self._learned, rate, fused=True)
        else:
            self.optimizer = torch.optim.SGD(self._learned, rate, model.momentum, fused=True)

    def step(self, batch: Mapping[str, Any], alone: bool = False) -> Any:
        """Trains on one batch that is already on the device, and returns its loss.

        `alone` leaves out the exchange of gradients.
        """
        self.optimizer.zero_grad()
        with self.network.no_sync() if alone else nullcontext():
            loss = self.loss(batch)
            loss.backward()
        if self._model.clip:
            nn.utils.clip_grad_value_(self._learned, self._model.clip)
        self.optimizer.step()
        return loss.detach()

    def loss(self, batch: Mapping[str, Any]) -> Any:
        with self.precision():
            outputs, y = self.network(batch["x"]), batch["y"]
        if self._model.builders:
            own.require_fit(self._model, outputs, y.shape)
        outputs = outputs.float()
        match self._model.loss:
            case "ctc":
                return _ctc(outputs, batch)
            case "squares":
                return functional.mse_loss(outputs.reshape(y.shape), y)
            case "classes-by-time":
                y = y.T
        return functional.cross_entropy(outputs.flatten(0, -2), y.flatten())

    def precision(self) -> Any:
        if self._model.precision == "float32":
            return nullcontext()
        return torch.autocast(self._device_type, getattr(torch, self._model.precision))


def _users(model: Model) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(own.SEED)
        return own.built(own.builder(model, "torch"), nn.Module, "torch.nn.Module")


def _ctc(logits: Any, batch: Mapping[str, Any]) -> Any:
    y, frames = batch["y"], batch["x_len"]
    by_time = logits.unflatten(0, (-1, len(y))).log_softmax(-1)
    losses = functional.ctc_loss(
        by_time, y, frames, batch["y_len"], logits.shape[-1] - 1, "none", zero_infinity=True
    )
    return (losses / frames.to(losses.device, non_blocking=True)).mean()


class _Network(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        initial = (torch.from_numpy(array) for array in initial_weights(model))
        self.path = _path(sites(model), initial, model.layout)

    def forward(self, x: Any) -> Any:
        return _along(self.path, x, len(x))


class Leaf(nn.Module):
    """A Leaf is one layer as a module. Images are views with the channels second."""

    def __init__(self, site: Site, initial: Iterator[Any], layout: str | None) -> None:
        super().__init__()
        self.site, self._channels_first = site, layout == "nchw"
        weights = [next(initial) for _ in site.weights]
        match site.layer:
            case layers.Normalize(mean, deviation):
                self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
                self.register_buffer("deviation", torch.tensor(deviation).view(-1, 1, 1))
            case layers.Conv():
                # With a single channel last, a CPU's backward pass is several times as slow.
                is_last = layout == "nhwc" if layout else site.shape[-1] > 1
                memory = torch.channels_last if is_last else torch.contiguous_format
                weights[0] = weights[0].permute(3, 2, 0, 1).clone(memory_format=memory)
            case layers.Lstm(units):
                self.lstm, weights = _lstm(weights[0], weights[1], units), []
        self.weights = nn.ParameterList(weights)

    def forward(self, x: Any, samples: int) -> Any:
        match self.site.layer:
            case layers.Normalize():
                if x.ndim == 4:
                    x = x.permute(0, 3, 1, 2)  # a view: in memory the channels stay last
                    x = x.contiguous() if self._channels_first else x
                return (x - self.mean) / self.deviation
            case layers.Rescale():
                x = (x if x.dtype == torch.float64 else x.float()).reshape(samples, -1)
                x = x.nan_to_num(0.0, 0.0, 0.0)
                return (x / x.abs().max().clamp(min=torch.finfo(x.dtype).tiny)).float()
            case layers.Embedding(gives="image"):
                return functional.embedding(x, self.weights[0]).unsqueeze(1)
            case layers.Embedding():
                return functional.embedding(x.T.flatten(), self.weights[0])
            case layers.Conv(_, _, padding, stride):
                return functional.conv2d(x, *self.weights, stride=stride, padding=padding)
            case layers.BatchNorm(_, epsilon):
                scale, shift = self.weights
                return functional.batch_norm(x, None, None, scale, shift, True, eps=epsilon)
            case layers.MaxPool(size, stride, same):
                before = padding_before(self.site.shape, size, stride) if same else 0
                return functional.max_pool2d(x, size, stride, before, ceil_mode=same)
            case layers.GlobalAverage():
                return functional.adaptive_avg_pool2d(x, 1).flatten(1)
            case layers.Dense():
                x = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
                return torch.addmm(self.weights[1], x, self.weights[0])
            case layers.Activation(name):
                return getattr(torch, name)(x)
            case layers.Dropout(rate):
                return functional.dropout(x, rate, self.training)
            case layers.ClippedRelu(ceiling):
                return functional.hardtanh(x, 0.0, ceiling)
            case layers.Context(each_side):
                x = functional.pad(x, (0, 0, each_side, each_side))
                x = x.unfold(1, 2 * each_side + 1, 1).permute(1, 0, 3, 2)
                return x.flatten(2).flatten(0, 1)
            case layers.Lstm():
                return self.lstm(x.unflatten(0, (-1, samples)))[0].flatten(0, 1)


class _Branches(nn.Module):
    def __init__(self, paths: list[Any], join: str) -> None:
        super().__init__()
        self.paths, self._join = nn.ModuleList(paths), join

    def forward(self, x: Any, samples: int) -> Any:
        first, *others = [_along(path, x, samples) for path in self.paths]
        return sum(others, first) if self._join == "add" else torch.cat([first, *others], 1)


def _path(path: Sequence[Site], initial: Iterator[Any], layout: str | None) -> Any:
    return nn.ModuleList(
        _Branches([_path(each, initial, layout) for each in site.paths], site.layer.join)
        if isinstance(site.layer, layers.Branches)
        else Leaf(site, initial, layout)
        for site in path
    )


def _along(path: Any, x: Any, samples: int) -> Any:
    for module in path:
        x = module(x, samples)
    return x


def _lstm(kernel: Any, bias: Any, units: int) -> Any:
    lstm = nn.LSTM(len(kernel) - units, units)
    gates = torch.arange(4 * units).view(4, units)[[0, 2, 1, 3]].flatten()  # forget before cell
    kernel, bias = kernel[:, gates], bias[gates]
    weights = {"weight_ih_l0": kernel[:-units].T, "weight_hh_l0": kernel[-units:].T}
    lstm.load_state_dict(weights | {"bias_ih_l0": bias, "bias_hh_l0": torch.zeros_like(bias)})
    lstm.bias_hh_l0.requires_grad_(False)  # with two that learn, the bias would move twice as fast
    return lstm
