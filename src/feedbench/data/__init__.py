"""File formats, each read into a Source. Users' data is only ever read."""
