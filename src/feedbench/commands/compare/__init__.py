"""`feedbench compare` proves pipelines equivalent, and times them against one model."""
