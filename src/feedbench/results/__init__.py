"""What is done with finished results of any command: diffs and gates."""
