"""The files that a bag is made from, and the pictures drawn over them."""

from raamil.images.decoding import read_image

__all__ = ["read_image"]  # Registered models import it from here.
