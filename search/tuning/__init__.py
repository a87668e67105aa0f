"""The search: the driver, its trials and their folds."""
