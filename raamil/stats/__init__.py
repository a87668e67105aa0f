"""Statistics of predictions: scores, intervals, and the correction for optimism."""
