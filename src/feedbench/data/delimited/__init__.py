"""CSV and TSV as people save them, and tables of pixels."""
