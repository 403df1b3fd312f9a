"""The published method: `WUCSampler`, `FDUSClassifier` and their stages."""
