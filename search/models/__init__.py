"""Packaging an ensemble, and the model registry."""
