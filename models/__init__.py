"""Classifiers and their training. Nothing here imports Beam."""
