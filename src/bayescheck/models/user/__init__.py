"""A user's own PyMC model as a target."""

from bayescheck.models.user.target import UserTarget

__all__ = ["UserTarget"]
