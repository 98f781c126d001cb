"""Any result becomes a Page (`of_*`), and a Page becomes HTML, Markdown, CSV or a picture."""
