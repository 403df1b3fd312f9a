"""Data monitoring: columns that drift after training, and columns that leak the label."""
