"""What runs in the child processes of `tune`."""
