"""The study's report: ``results`` computes, ``sentences`` and the figure modules show, ``page`` assembles."""
