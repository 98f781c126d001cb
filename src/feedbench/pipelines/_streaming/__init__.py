"""Decides whether shards are streamed, and in what order. `_read_ahead` then does the reading.

A **block** is a run of a shard that one read fetches. A **lane** is one reader's part of an epoch:
a replica's, or that of one of its workers. The ids of each lane's blocks pass through a shuffle
buffer, and the blocks are fetched in the order in which those ids need them.
"""
