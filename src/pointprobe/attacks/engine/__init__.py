"""The optimisation loop, and the parts from which gradient attacks compose it."""
