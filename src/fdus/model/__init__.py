"""The shared core of both classifiers: training, heads, decision rules and the fitted model."""
