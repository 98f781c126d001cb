"""Keras on each of its back ends, with the loops of tests/support/keras_loops.py."""

import keras_loops
import pytest
from loop_scripts import printed_by
from profiling import codes


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_steps_are_counted_and_only_training_input_is_waited_for(backend, warm_python):
    if backend == "tensorflow":
        results = keras_loops.results()
    elif backend == "torch":
        results = printed_by("keras_loops.py", warm_python("torch"), KERAS_BACKEND=backend)
    else:
        results = printed_by("keras_loops.py", KERAS_BACKEND=backend)
    assert results.pop("stopped") == {"py_dataset": 5, "on_batch": 5}
    for name, result in results.items():
        share, steps = result["input_wait_fraction"], result["ranks"][0]["steps"]
        assert not [each for each in result["not_checked"] if "failed" in each]
        # A loader's first batch, which Keras looks at or predicts on, may pass for a step's.
        assert abs(steps - 48) <= (2 if name in ("generator", "on_predictions") else 0), name
        if backend == "tensorflow" and name not in ("arrays", "on_batch", "on_predictions"):
            continue  # tf.data's threads read ahead, and so advance the clock at any moment
        if name in ("slow_validation", "arrays", "on_predictions"):
            assert share < 0.02 and not codes(result), name
        else:
            assert 0.6 < share < 0.8 and "input-bound" in codes(result), name
