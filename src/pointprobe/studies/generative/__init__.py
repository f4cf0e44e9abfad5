"""Experiments that train a generator, and score what it makes."""
