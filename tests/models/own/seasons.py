"""A term as a user would write it."""

import numpy as np

import bayescheck as bc


class Seasons(bc.Basis):
    """A yearly cycle, whose higher harmonics are smaller."""

    name, inputs = "season", ("month",)

    def columns(self, rows):
        orders = np.arange(1, 4)
        angles = np.outer(rows["month"], orders) * np.pi / 6
        return np.hstack([np.sin(angles) / orders, np.cos(angles) / orders])
