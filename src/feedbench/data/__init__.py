"""Reads files of any format into a Source. Users' data is only ever read."""
