"""Whether a model suits its data, and which of several does best."""
