"""The hooks that watch TensorFlow and Keras."""
