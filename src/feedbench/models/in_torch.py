"""A Model in PyTorch. Where a process group exists, its replicas average their gradients."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from feedbench.models import own
from feedbench.models.layers import Model
from feedbench.models.torch_layers import Network


class Replica:
    def __init__(self, model: Model, device: str, *, dropout: bool = True) -> None:
        self._model, self._device_type = model, torch.device(device).type
        self.network = (_users if model.builders else Network)(model).to(device).train(dropout)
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
        """Trains on one batch that is already on the device; gives this replica's loss.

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
