"""Where folds are trained: local processes, or a Dask cluster."""
