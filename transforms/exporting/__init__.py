"""Lay chosen pages out for a hub or a trainer."""
