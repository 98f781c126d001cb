"""Manifests of audio clips, and the clips' containers."""
