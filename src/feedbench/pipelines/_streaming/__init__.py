"""Streams images from shards, and reads images ahead from storage that is slow to answer.

A **block** is a run of a shard that one read fetches. A **lane** is one reader's part of an epoch:
a replica's, or that of one of its workers. `order` passes the ids of each lane's blocks through a
shuffle buffer, and `reader` fetches the blocks in the order in which those ids need them.
"""
