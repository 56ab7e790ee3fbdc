"""The values and interfaces at which models, methods and checks meet."""
