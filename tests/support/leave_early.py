"""A program that ends while tf.data's threads are still calling Python."""

import sys
import time

import tensorflow as tf

import feedbench as fb


def slowly(ids):
    time.sleep(0.05)
    return ids


def train(how, path):
    if how == "builder":
        batches = fb.pipelines.datasets(fb.workload("fcn5", path, 2), epochs=10)
        ids = batches.map(lambda batch: batch["id"])
    else:
        ids = fb.cached(tf.data.Dataset.range(1000), files=[], directory=path)
    slowed = ids.map(lambda each: tf.numpy_function(slowly, [each], tf.int64))
    iterator = iter(slowed.prefetch(1000))
    next(iterator)
    raise ValueError("the loop failed")


train(*sys.argv[1:])
