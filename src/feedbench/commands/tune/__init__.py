"""`feedbench tune` finds the cheapest setting that keeps emulated GPUs fed."""
