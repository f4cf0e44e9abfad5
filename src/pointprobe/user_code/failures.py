"""Saying in one line why the user's code failed."""

import re

from ..errors import InputError, describe

# Modules that pip knows by another name.
_DISTRIBUTIONS = {
    "cv2": "opencv-python",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "hydra": "hydra-core",
    "attr": "attrs",
    "ot": "pot",
    "ruamel": "ruamel.yaml",
}
# Built from a repository's own source, so that a package of that name would be a stranger's.
_COMPILED = re.compile(r".*(cuda|_ext|_C|_backend)|(pointops|pointnet2|chamfer|emd).*")


def explain(error: BaseException) -> str:
    """As ``describe``, and with the remedy if a module is missing."""
    if isinstance(error, InputError):
        return str(error)
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return describe(error)
    if _COMPILED.fullmatch(error.name):
        return f"it needs {error.name}, a compiled extension that is neither built nor served"
    if "." in error.name:
        return describe(error)
    package = _DISTRIBUTIONS.get(error.name, error.name)
    return f"it needs {error.name}, which is not installed: pip install {package}"
