"""`feedbench tune -- COMMAND`, which measures fixes in the training script itself."""
