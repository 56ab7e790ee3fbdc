"""From a PyMC model to machine code, once for every method, data set and process."""
