"""What is chosen by the truth, for any kind of outcome, and the figures that are corrected for those choices."""
