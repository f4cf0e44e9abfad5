import os
import subprocess
import sys
from pathlib import Path


def test_kernels_are_right_with_narrow_vectors_and_nowhere_to_cache(tmp_path):
    """As on a processor without AVX-512, in a read-only install."""
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator",  # Accepts no ordinary file.
    }
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("layers", "search")]
    arguments = ["-q", "-p", "no:cacheprovider", "-k", "not plain_definitions", *files]
    subprocess.run([sys.executable, "-m", "pytest", *arguments], env=environment, check=True)
