"""Experiments that train a generator, and judge what it makes."""
