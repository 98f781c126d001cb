"""The hooks that watch NVIDIA DALI."""
