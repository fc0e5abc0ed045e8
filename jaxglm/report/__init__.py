"""Summaries, tables and plots of fits."""
