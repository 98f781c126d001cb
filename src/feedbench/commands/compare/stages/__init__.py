"""The stages of a comparison: the check, the agreement of the ranks, and the timing."""
