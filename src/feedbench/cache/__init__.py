"""Keys, stores, measures and inspects caches, both tf.data's and fast_cached's."""
