"""Summaries, plots, and saved fits."""
