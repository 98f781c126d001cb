"""Builds and trains a Model in tinygrad, on its default device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, TinyJit, nn

from feedbench.data.source import Array
from feedbench.models import layers
from feedbench.models.layers import Model
from feedbench.models.sites import Site, initial_weights, padding_before, sites

Apply = Callable[[Site, Any, Sequence[Any], int], Any]  # a site, its input, weights and samples

_GROUPS = 16


class Replica:
    """A Replica is one copy of a model. Its images have the channels second."""

    def __init__(self, model: Model) -> None:
        self._model, self._sites = model, sites(model)
        self.weights = [
            placed(array.transpose(3, 2, 0, 1) if array.ndim == 4 else array)
            for array in initial_weights(model)
        ]
        if model.optimizer == "adam":
            self._optimizer = nn.optim.Adam(self.weights, model.learning_rate)
        else:
            self._optimizer = nn.optim.SGD(self.weights, model.learning_rate, model.momentum)
        # On the device, so that dropout can be turned on without compiling again.
        self._drops = Tensor.zeros(1).contiguous()
        # Whatever is first made inside a captured step would be made anew by every step.
        Tensor.realize(*nn.state.get_parameters(self._optimizer), self._drops, Tensor.rand(1))
        self.set_dropout(False)  # which compiles a kernel, so that no timed step does

    def set_dropout(self, is_on: bool) -> None:
        """Turns dropout on or off. It starts off, when its kernels run but drop nothing."""
        self._drops.assign(placed(np.array([is_on], np.float32))).realize()

    def step(self, batch: Mapping[str, Any]) -> Any:
        """Trains on one batch that is already on the device, and returns its loss."""
        loss = self.loss(batch)
        for weight, gradient in zip(self.weights, loss.gradient(*self.weights), strict=True):
            clip = self._model.clip
            weight.grad = gradient.clip(-clip, clip) if clip else gradient
        with Context(TRAINING=1):
            loss.realize(*self._optimizer.schedule_step())
        self._optimizer.zero_grad()
        return loss

    def loss(self, batch: Mapping[str, Any]) -> Any:
        y = batch["y"].T if self._model.loss == "classes-by-time" else batch["y"]
        return self.through(self.apply, batch["x"]).sparse_categorical_crossentropy(y.flatten())

    def through(self, apply: Apply, x: Any) -> Any:
        """Returns the model's output, with `apply` run for each layer."""
        weights, samples = iter(self.weights), len(x)

        def along(path: Sequence[Site], x: Any) -> Any:
            for site in path:
                if isinstance(site.layer, layers.Branches):
                    first, *others = [along(each, x) for each in site.paths]
                    is_sum = site.layer.join == "add"
                    x = sum(others, first) if is_sum else first.cat(*others, dim=1)
                else:
                    x = apply(site, x, [next(weights) for _ in site.weights], samples)
            return x

        return along(self._sites, x)

    def apply(self, site: Site, x: Any, weights: Sequence[Any], samples: int) -> Any:
        match site.layer:
            case layers.Normalize(mean, deviation):
                colours = zip(x.float().split(1, 3), mean, deviation, strict=True)
                return Tensor.stack(*((c.squeeze(3) - m) / d for c, m, d in colours), dim=1)
            case layers.Embedding(gives="image"):
                return weights[0][x].unsqueeze(1)
            case layers.Embedding():
                return weights[0][x.T.flatten()]
            case layers.Conv(_, _, padding, stride):
                return x.conv2d(*weights, stride=stride, padding=padding)
            case layers.BatchNorm(_, epsilon):
                mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)
                return x.batchnorm(*weights, mean, (variance + epsilon).rsqrt())
            case layers.MaxPool(size, stride, same):
                before = padding_before(site.shape, size, stride) if same else 0
                return x.max_pool2d(size, stride, padding=before, ceil_mode=same)
            case layers.GlobalAverage():
                return x.mean((2, 3))
            case layers.Dense():
                x = x.permute(0, 2, 3, 1).flatten(1) if x.ndim == 4 else x
                return x.linear(*weights)
            case layers.Activation(name):
                return getattr(x, name)()
            case layers.Dropout(rate):
                dropped = rate * self._drops
                return (x.rand_like() >= dropped).where(x, 0) / (1 - dropped)
            case layers.Lstm(units):
                return _lstm(x, weights[0], weights[1], units, samples)
        raise NotImplementedError(f"There is no {type(site.layer).__name__} in tinygrad.")


def captured(call: Callable[[], Any]) -> Any:
    """Returns a call whose first use compiles its kernels, and whose later ones only run them."""
    jit = TinyJit(call)
    jit.cnt = 1  # or the second use would be slow too, and no part of the first step's time
    return jit


def placed(array: Array) -> Any:
    return Tensor(array.copy()).realize()


def _lstm(x: Any, kernel: Any, bias: Any, units: int, samples: int) -> Any:
    of_state, output, cell = _stored(kernel[-units:]), None, 0

    def over(inputs: Any) -> Any:
        """Runs some time steps, in groups, since a kernel takes only so many arguments."""
        nonlocal output, cell
        if (steps := len(inputs) // samples) > 1:
            groups = inputs.split(-(-steps // _GROUPS) * samples)
            return _stored(Tensor.cat(*(over(_stored(group)) for group in groups)))
        gates = inputs if output is None else _stored(inputs + output @ of_state)
        admit, new, forget, emit = gates.chunk(4, 1)
        cell = _stored(admit.sigmoid() * new.tanh() + forget.sigmoid() * cell)
        output = _stored(emit.sigmoid() * cell.tanh())
        return output

    return over(_stored(x.linear(kernel[:-units], bias)))


def _stored(x: Any) -> Any:
    """Ends a kernel here in both passes, so that all time steps can share a few compiled ones."""
    return x.contiguous().contiguous_backward()
