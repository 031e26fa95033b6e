"""The parts of `curate` that run in the launcher."""
