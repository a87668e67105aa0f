"""The Python API, with each job as a page of named steps."""
