"""The alexnet recipe in plain tf.data, with its own reader, shuffle and random operators."""

import tensorflow as tf


def settings(cores):
    return [f"{form}-{calls}" for form in ("fused", "staged") for calls in (0, 4 * cores)]


def batches(root, batch_size, setting):
    form, calls = setting.split("-")
    parallel_calls = int(calls) or tf.data.AUTOTUNE
    paths = sorted(root.glob("*/*"))
    classes = sorted({path.parent for path in paths})
    labels = [classes.index(path.parent) for path in paths]

    def load(path, label):
        image = tf.io.decode_jpeg(tf.io.read_file(path), 3, dct_method="INTEGER_ACCURATE")
        shape = tf.cast(tf.shape(image)[:2], tf.float32)
        size = tf.cast(tf.round(shape * 256 / tf.reduce_min(shape)), tf.int32)
        corner = (size - 256) // 2 + tf.random.uniform([2], 0, 33, tf.int32)
        if form == "fused":
            scale, shift = tf.cast(size, tf.float32) / shape, -tf.cast(corner, tf.float32)
            image = tf.raw_ops.ScaleAndTranslate(
                images=image[None],
                size=[224, 224],
                scale=scale,
                translation=shift,
                kernel_type="triangle",
            )
            image = tf.reshape(image, [224, 224, 3])
        else:
            image = tf.image.resize(image, size, antialias=True)
            image = tf.slice(image, [corner[0], corner[1], 0], [224, 224, 3])
        return tf.image.random_flip_left_right(tf.cast(image + 0.5, tf.uint8)), label

    dataset = tf.data.Dataset.from_tensor_slices((list(map(str, paths)), labels))
    dataset = dataset.shuffle(len(paths)).repeat().map(load, parallel_calls, deterministic=False)
    return dataset.batch(batch_size, drop_remainder=True).prefetch(2)
