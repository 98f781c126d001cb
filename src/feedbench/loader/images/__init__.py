"""Takes an image from its file to its place in the batch in one pass.

The user's `__getitem__` and transforms run as written, and so make their own draws. But the image
that they open is *lazy*: it only notes each crop, resize and flip. When its pixels are needed, just
the part that is kept is decoded and resampled, and a Compose writes it straight into the batch.
"""
