"""`feedbench.DataLoader`: PyTorch's loader, with faster ways to fetch a batch.

Sampling, workers, seeds and pinning stay PyTorch's own. Only the *fetcher*, which turns a batch's
indices into a batch, is replaced. A *way* is one method of doing that faster. Each looks at the
dataset where the fetching is done, checks itself against it, and leaves a *verdict*.
"""
