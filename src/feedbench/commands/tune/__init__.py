"""`tune`: the cheapest setting that keeps emulated GPUs fed. `search` decides what is tried."""
