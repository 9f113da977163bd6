"""Findings as tables of text, for a terminal or a page."""
