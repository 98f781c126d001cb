"""What the probe recorded of a user's script, and where the script's time went."""
