"""Penalised splines."""
