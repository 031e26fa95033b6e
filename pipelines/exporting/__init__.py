"""`export`'s options, inputs and launcher."""
