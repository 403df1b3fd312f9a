"""Cross-validation, checks of fitted models, statistical tests and the paper's study."""
