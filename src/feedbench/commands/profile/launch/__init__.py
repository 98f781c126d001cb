"""Starts the user's command, passes signals on to it, and watches its processes from outside."""
