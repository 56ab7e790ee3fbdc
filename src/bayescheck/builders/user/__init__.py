"""A user's own PyMC model as a target."""

from bayescheck.builders.user.target import UserTarget

__all__ = ["UserTarget"]
