"""Reading images, slides and feature files, and measuring what they show."""

from raamil.images.decoding import read_image

__all__ = ["read_image"]  # See release_0_1.py.
