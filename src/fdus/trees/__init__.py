"""Decision trees: binning, fitting and traversal, with one node layout for all."""
