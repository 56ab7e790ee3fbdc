"""Rows that come from hidden states: independently in a mixture, or as a Markov chain."""

from bayescheck.models.states.model import HMM, Mixture

__all__ = ["HMM", "Mixture"]
