"""From labels to a classifier: training a head, and measuring it."""
