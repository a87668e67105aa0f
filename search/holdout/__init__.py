"""The hold-out record, and the looks that it counts."""
