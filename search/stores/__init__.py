"""MLflow, SQLite and locks."""
