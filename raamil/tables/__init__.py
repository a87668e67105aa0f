"""Spreadsheets in, CSV out."""
