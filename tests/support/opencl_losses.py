"""Prints the losses of a pickled model and batch on the first OpenCL device.

Four steps are without dropout, and a fifth has it.
"""

import json
import pickle
import sys
from pathlib import Path

from feedbench.devices import opencl

opencl.start(0)
from feedbench.models.in_tinygrad import Replica, captured, placed  # noqa: E402

model, batch = pickle.loads(Path(sys.argv[1]).read_bytes())
replica, batch = Replica(model), {key: placed(column) for key, column in batch.items()}
step = captured(lambda: replica.step(batch))
losses = [step().item() for _ in range(4)]
replica.set_dropout(True)
print(json.dumps([losses, step().item()]))
