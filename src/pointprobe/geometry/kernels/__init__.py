"""Serial Numba kernels on NumPy arrays. They release the GIL and check no bounds."""
