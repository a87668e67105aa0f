"""The cells that a reader has marked, from tables and from QuPath."""
