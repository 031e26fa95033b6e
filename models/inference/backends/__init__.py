"""The ways to get from token ids to a page's state. `network.py` chooses among them."""
