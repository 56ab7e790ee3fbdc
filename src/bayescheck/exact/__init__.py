"""Exact posteriors: closed forms and checked quadrature, in NumPy and SciPy alone."""
