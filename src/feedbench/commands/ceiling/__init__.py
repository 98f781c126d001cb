"""`ceiling`: `request` lists the rows, `sizing` guards a CPU, and `run` times each in a job."""
