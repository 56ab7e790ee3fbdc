"""Whether a computation can be trusted: on its own evidence, and against a reference."""
