"""Where one core's time goes as `fast` makes an image, and so how much is left to gain.

Decoding at an eighth of the size skips nearly all but the Huffman codes, which every loader has to
read down to the crop's last row.

Usage: python benchmarks/jpeg_limit.py PHOTOS
"""

import statistics
import sys
import time
from functools import partial
from unittest import mock

import numpy as np
import simplejpeg

import feedbench as fb
from feedbench.workloads import on_host
from feedbench.workloads.on_host import images

TURNS = 9


def calls_to(module, name, run):
    """Functions that repeat each of the calls that `run` makes."""
    with mock.patch.object(module, name, wraps=(function := getattr(module, name))) as spy:
        run()
    return [partial(function, *call.args, **call.kwargs) for call in spy.call_args_list]


def run_all(calls):
    for call in calls:
        call()


def seconds(calls):
    began = time.thread_time()
    run_all(calls)
    return time.thread_time() - began


def main(photos):
    for name in ("resnet50", "alexnet"):
        ids = np.arange(len(work := fb.workload(name, photos)))
        whole = on_host.fill_tasks(work, on_host.empty_batch(work, ids), ids, 0)
        decodes = calls_to(simplejpeg, "decode_jpeg", partial(run_all, whole))
        stages = {
            "Huffman codes": [partial(each, min_height=1, min_width=1) for each in decodes],
            "all decoding": decodes,
            "resizing": calls_to(images, "resized", partial(run_all, whole)),
        }
        turns = [[seconds(calls) for calls in (whole, *stages.values())] for _ in range(TURNS)]
        shares = (
            f"{stage} {statistics.median(turn[place] / turn[0] for turn in turns):.0%}"
            for place, stage in enumerate(stages, 1)
        )
        each_ms = 1000 * statistics.median(turn[0] for turn in turns) / len(ids)
        print(f"{name}: {each_ms:.2f} ms an image: {', '.join(shares)}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
