"""The standard suite, and its tests for masked gradients."""
