"""A Gaussian process as a term."""
