"""Bayesian networks with conjugate priors, of which naive Bayes is the star-shaped one."""

from bayescheck.models.network.model import Network
from bayescheck.models.network.naive_bayes import NaiveBayes

__all__ = ["NaiveBayes", "Network"]
