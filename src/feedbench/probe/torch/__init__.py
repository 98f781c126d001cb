"""The hooks that watch PyTorch."""
