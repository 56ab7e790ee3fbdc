"""Autoregressive series."""
