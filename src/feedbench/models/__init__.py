"""One description a model, built in TensorFlow or PyTorch from the same initial weights."""
