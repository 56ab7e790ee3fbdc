"""Naive Bayes with conjugate priors: p(y, x) = p(y) ∏ⱼ p(xⱼ | y)."""

from bayescheck.models.naive_bayes.model import NaiveBayes

__all__ = ["NaiveBayes"]
