"""`cache=True`: keeps what comes before the first random step.

A *survey* fetches a few samples to see what can be kept: *images* as far as their steps are fixed,
or else whole *samples*. In the script's process the *keeper* then opens an entry, and gives the
fetchers its *terms*, by which they fill it and serve from it.
"""
