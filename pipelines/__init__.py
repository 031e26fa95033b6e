"""The commands. Each is both `edusieve NAME` and `python -m pipelines.NAME`."""
