"""The additive model, of which regression, ridge, the lasso and the GP are presets."""

from bayescheck.models.additive.presets import GP, Lasso, Regression, Ridge

__all__ = ["GP", "Lasso", "Regression", "Ridge"]
