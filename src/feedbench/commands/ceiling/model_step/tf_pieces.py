"""The layers of a TensorFlow model, each with the input that it is given in a step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from feedbench.commands.ceiling.model_step import Piece, tensors_in
from feedbench.models import sites
from feedbench.models.in_tensorflow import Towers
from feedbench.models.in_tensorflow.networks import KerasNetwork, Network


def of(towers: Towers, x: Any, device: str) -> list[Piece]:
    with tf.device(device):
        if isinstance(towers.network, KerasNetwork):
            return _of_keras(towers.network, x, device)
        return _of_layers(towers.network, towers.each[0].weights, x, device)


def _of_layers(network: Network, weights: Sequence[Any], x: Any, device: str) -> list[Piece]:
    pieces, has_learned = [], False

    def noted(site: sites.Site, x: Any, own: Sequence[Any], samples: int) -> Any:
        nonlocal has_learned
        apply, title = partial(network.apply, site, samples=samples), sites.title(site)
        alone = partial(_alone, apply, x, own, has_learned, device)
        pieces.append(Piece(title, (title, tuple(x.shape), has_learned), alone))
        has_learned |= bool(own)
        return apply(x, own)

    network.through(noted, x, weights)
    return pieces


def _of_keras(network: KerasNetwork, x: Any, device: str) -> list[Piece]:
    """Its top-level layers."""
    calls = []

    def noted(layer: Any, call: Any, x: Any, *arguments: Any, **keywords: Any) -> Any:
        calls.append((layer, x, arguments, keywords))
        return call(x, *arguments, **keywords)

    def apply(layer: Any, arguments: Any, keywords: Any, x: Any, weights: Any) -> Any:
        state = [tf.identity(each.value) for each in layer.non_trainable_variables]
        return layer.stateless_call(weights, state, x, *arguments, **keywords)[0]

    layers = getattr(network.keras, "layers", [])
    for layer in layers:
        layer.call = partial(noted, layer, layer.call)
    network.keras(x, training=True)
    for layer in layers:
        layer.call = layer.call.args[1]
    pieces, has_learned = [], False
    for layer, given, *rest in calls:
        weights = [tf.identity(each.value) for each in layer.trainable_variables]
        shape = sites.shape_text(tf.nest.flatten(given)[0].shape[1:])
        alone = partial(_alone, partial(apply, layer, *rest), given, weights, has_learned, device)
        pieces.append(Piece(f"{layer.name} on {shape}", (layer.name, shape), alone))
        has_learned |= bool(weights)
    return pieces


def _alone(
    apply: Callable[[Any, Any], Any], x: Any, weights: Any, wants_input: bool, device: str
) -> Callable[[], None]:
    """A step takes no gradient for an input that comes before every weight."""

    @tf.function(autograph=False)
    def both_ways(x: Any, weights: Any, seeds: Any) -> Any:
        wanted = tensors_in([x if wants_input else [], weights], _is_float)
        with tf.device(device):
            with tf.GradientTape() as tape:
                tape.watch(wanted)
                outputs = tensors_in(apply(x, weights), _is_float)
            return outputs, tape.gradient(outputs, wanted, seeds) if outputs and wanted else []

    with tf.device(device):
        values = [tf.convert_to_tensor(each) for each in weights]
        seeds = [tf.ones_like(each) for each in tensors_in(apply(x, values), _is_float)]

    def run() -> None:
        both_ways(x, values, seeds)
        tf.test.experimental.sync_devices()

    return run


def _is_float(value: Any) -> bool:
    return bool(tf.is_tensor(value) and value.dtype.is_floating)
