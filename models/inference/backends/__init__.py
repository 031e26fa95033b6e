"""The ways to get from token ids to a page's state. `scorer.py` chooses among them."""
