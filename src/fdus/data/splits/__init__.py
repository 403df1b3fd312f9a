"""Cross-validation folds: inner folds within a fit, and outer folds that evaluate a method.

Both are stratified, and keep each group and each set of copies in one fold. With times,
both test only on rows that are later than the training rows.
"""
