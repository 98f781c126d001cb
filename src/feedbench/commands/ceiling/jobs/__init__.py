"""What runs in the child processes of `ceiling`."""
