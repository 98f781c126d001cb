"""Writes WebDataset shards with the library's own writer."""

import numpy as np
from columnar_files import image
from webdataset import TarWriter

CLASSES = ["ant", "bee", "cat"]


def shard(path, numbers, parts=lambda n: {"cls": CLASSES[n % 3]}, side=32):
    """Writes the images of these numbers, each with its other `parts`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TarWriter(str(path)) as writer:
        for n in numbers:
            writer.write({"__key__": f"{n:06}", "jpg": image(n, side), **parts(n)})
    return path


def assert_holds(source, numbers, side=32, labelled=True):
    """Asserts that a source has exactly these images, in order, and image `n` the class `n % 3`."""
    assert source.fetch(np.arange(len(source))) == [image(n, side) for n in numbers]
    assert source.labels.tolist() == [n % 3 * labelled for n in numbers]
    assert source.found.bad == ()
