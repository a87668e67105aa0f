"""Training one fold: the trainer, the linear models, and the Numba step."""
