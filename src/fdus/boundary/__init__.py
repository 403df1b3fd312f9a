"""`BoundaryClassifier`: its row sampling, its interaction search and its training strategy."""
