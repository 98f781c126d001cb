"""A process that reads through a disk cache, and reports each step so a test can interfere."""

import resource
import sys

import feedbench as fb
from feedbench.commands.compare.checks import values
from feedbench.devices.batches import to_array

data, directory, largest_file = sys.argv[1:]
work = fb.workload("speech", data, batch_size=2)
dataset = fb.pipelines.datasets_disk(work, directory=directory, shuffle=False, epochs=2)
if int(largest_file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(largest_file),) * 2)
for step, batch in enumerate(dataset):
    arrays = {key: to_array(batch[key]) for key in batch}
    assert values.content_problem(work, arrays, step // work.steps_per_epoch())[0] is None
    if step == 0:
        print("filling", flush=True)
        input()
print("done", step + 1)
