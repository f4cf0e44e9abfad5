"""Triton kernels for NVIDIA cards. Each module is imported only once a card needs it."""
