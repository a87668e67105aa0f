"""The study's report: ``findings`` computes, ``sentences`` and the figure modules show, ``page`` assembles."""
