"""Fetches the samples of a batch side by side, if they mostly wait on storage.

In a *flight* each sample has a thread, where a *watch* follows its code. The sample *parks* just
before it would draw a random number, or change or use something that threads cannot share. Then
the samples take *turns* to finish, in the batch's order. One that has read what an earlier one
then changed is *stale*, and is fetched again alone, as is one whose request failed.
"""
