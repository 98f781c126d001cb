"""Runs a model's step, and each of its layers alone, in TensorFlow."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import Any

import tensorflow as tf

from feedbench import pipelines
from feedbench.commands.ceiling.jobs.model_step import LayerCall, calls_of_sites, tensors_in
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.data.source import Array
from feedbench.devices import with_tensorflow
from feedbench.jobs.job import Unsupported
from feedbench.models import sites
from feedbench.models.in_tensorflow import Towers
from feedbench.models.in_tensorflow.networks import KerasNetwork
from feedbench.models.layers import Model
from feedbench.workloads.workload import Workload


class TensorFlowStep:
    input_pipeline = "feed_dict"
    profiler = with_tensorflow.TensorFlowProfiler(uses_session=False)

    def __init__(self, row: CeilingRow, x_dtype: Any) -> None:
        if row.autotune is not None:
            os.environ["TF_CUDNN_USE_AUTOTUNE"] = str(int(row.autotune))
        if row.autotune is False:
            os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_autotune_level=0"
        (self._device,) = with_tensorflow.start(row.device_kind, 1)
        self._x_dtype, self._may_lack_layout = x_dtype, not row.on_gpu and row.layout == "nchw"
        tf.config.experimental.enable_tensor_float_32_execution(row.precision != "float32")
        if row.layout:  # or Grappler would change it to the one that it prefers
            tf.config.optimizer.set_experimental_options({"layout_optimizer": False})
        lacks_bfloat16 = row.on_gpu and _gpu().get("compute_capability", (8, 0)) < (8, 0)
        if row.precision == "bfloat16" and lacks_bfloat16:
            raise Unsupported("this GPU has no bfloat16. Use --precision float16")
        with tf.device(self._device):
            tf.identity(0.0).numpy()  # starts the runtime, which is no part of a build

    def build(self, model: Model) -> None:
        self._towers = Towers(model, [self._device], x_dtype=self._x_dtype)
        self._step = tf.function(lambda batch: self._towers.step([batch]), autograph=False)
        self._forward = tf.function(self._towers.each[0].loss, autograph=False)
        tf.test.experimental.sync_devices()

    def place(self, batch: dict[str, Array]) -> None:
        self._batch = with_tensorflow.in_place(batch, self._device)
        del self._batch["id"]
        tf.test.experimental.sync_devices()

    def trace(self) -> None:
        self._step.get_concrete_function(self._batch)

    def step(self) -> float:
        try:
            self._loss = self._step(self._batch)
            return float(self._loss)  # which waits for every update
        except tf.errors.OpError as error:
            if self._may_lack_layout and "NHWC" in error.message:
                raise Unsupported(
                    "this TensorFlow has no NCHW kernels for the CPU. Use --layout nhwc"
                ) from error
            raise

    def forward(self) -> float:
        return float(self._forward(self._batch))

    def ran_on(self) -> tuple[str, str | None]:
        places = [self._loss.backing_device, *(w.device for w in self._towers.each[0].weights)]
        types = {tf.DeviceSpec.from_string(place).device_type for place in places}
        kind = " and ".join(sorted("cuda" if each == "GPU" else each.lower() for each in types))
        return kind, _gpu().get("device_name", "an unnamed GPU") if kind == "cuda" else None

    def gpu_bytes(self) -> tuple[int, int]:
        figures = tf.config.experimental.get_memory_info("GPU:0")
        tf.config.experimental.reset_memory_stats("GPU:0")
        return figures["current"], figures["peak"]

    def late_state_bytes(self) -> int:
        return 0

    def layer_calls(self) -> Iterable[LayerCall]:
        network, x = self._towers.network, self._batch["x"]
        with tf.device(self._device):
            if isinstance(network, KerasNetwork):
                return _calls_of_keras(network, x, self._device)
            weights, alone = self._towers.each[0].weights, partial(_alone, self._device)
            return calls_of_sites(
                lambda apply: network.through(apply, x, weights), network.apply, alone
            )

    def first_input_s(self, work: Workload) -> float:
        with tf.Graph().as_default() as graph:
            source = pipelines.feed_dict(work, world=1)
            with tf.device(self._device):  # each tensor must reach it, and little come back
                arrived = [tf.gather(tensor, 0) for tensor in source.batch.values()]
        with with_tensorflow.new_session(graph) as session, source.running(session) as feeds:
            began = monotonic()
            session.run(arrived, next(feeds))
            return monotonic() - began


def _gpu() -> dict[str, Any]:
    return dict(tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0]))


def _calls_of_keras(network: KerasNetwork, x: Any, device: str) -> list[LayerCall]:
    """Returns the calls of a Keras model's top-level layers."""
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
    layer_calls, has_learned = [], False
    for layer, given, *rest in calls:
        weights = [tf.identity(each.value) for each in layer.trainable_variables]
        shape = sites.shape_text(tf.nest.flatten(given)[0].shape[1:])
        alone = partial(_alone, device, partial(apply, layer, *rest), given, weights, has_learned)
        title, is_convolution = f"{layer.name} on {shape}", hasattr(layer, "kernel_size")
        layer_calls.append(LayerCall(title, title, alone, is_convolution))
        has_learned |= bool(weights)
    return layer_calls


def _alone(
    device: str,
    apply: Callable[[Any, Any], Any],
    x: Any,
    weights: Any,
    wants_input: bool,
    backward: bool,
) -> Callable[[], object]:
    """Returns a function that runs one layer forward, and backward too if asked.

    A step takes no gradient for an input that comes before every weight, hence `wants_input`.
    """

    @tf.function(autograph=False)
    def results(x: Any, weights: Any, seeds: Any) -> Any:
        wanted = tensors_in([x if wants_input else [], weights] if backward else [], _is_float)
        with tf.device(device):
            with tf.GradientTape() as tape:
                tape.watch(wanted)
                outputs = tensors_in(apply(x, weights), _is_float)
            return outputs, tape.gradient(outputs, wanted, seeds) if outputs and wanted else []

    with tf.device(device):
        values = [tf.convert_to_tensor(each) for each in weights]
        seeds = [tf.ones_like(each) for each in tensors_in(apply(x, values), _is_float)]

    def run() -> object:
        held = results(x, values, seeds)
        tf.test.experimental.sync_devices()
        return held

    return run


def _is_float(value: Any) -> bool:
    return bool(tf.is_tensor(value) and value.dtype.is_floating)
