"""Drawn cohorts, for the demo and the tutorial."""
