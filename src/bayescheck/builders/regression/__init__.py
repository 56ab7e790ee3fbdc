"""Regression by formula, for every family, with ridge, lasso and group effects."""

from bayescheck.builders.regression.models import Lasso, Regression, Ridge

__all__ = ["Lasso", "Regression", "Ridge"]
