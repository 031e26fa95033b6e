"""Beam transforms, and the files that they read and write."""
