"""The stages of a comparison: the check, the timed repeats, and the side jobs."""
