"""`export`'s inputs, checks and launcher."""
