"""Joins the launches of one comparison, which torchrun or the user's scheduler has started.

Each launch is one rank. Rank 0 runs the comparison and sends the others its orders. The replicas
themselves step together through torch.distributed or MultiWorkerMirroredStrategy.
"""
