"""When two typed cells name the same class or category."""

import unicodedata


def class_key(label: str) -> str:
    """Labels with the same key are one class: case, spacing, a full stop and a number's ``.0`` do not count."""
    key = "".join(unicodedata.normalize("NFKC", label).split()).casefold()
    if key.endswith(".") and key[-2:-1].isalpha():
        key = key[:-1]
    whole, _, fraction = key.replace(",", ".").partition(".")
    return whole if whole.lstrip("-").isdigit() and set(fraction) == {"0"} else key
