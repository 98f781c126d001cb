"""`feedbench profile`: runs a script under the probe, and says where its time went and why."""
