"""Reads samples from named columns, as Parquet, Arrow and JSONL hold them."""
