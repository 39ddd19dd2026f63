"""Presentation of results: the HTML report, and score tables in Markdown or LaTeX."""
