"""STL, in text and binary."""

import re
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..stored import check_point_count, cut_short
from .numbers import number_stream
from .polygons import Mesh

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_VERTEX = re.compile(rb"vertex(\s+[-+.\dn]\S*\s+\S+\s+\S+)")


def read_stl(path: Path) -> Mesh:
    content = path.read_bytes()
    claimed = int.from_bytes(content[80:_HEADER_BYTES], "little")
    held, rest = divmod(len(content) - _HEADER_BYTES, _FACET.itemsize)
    # Binary files may start with "solid" too, but a zero byte in the count gives them away.
    if b"\0" not in content[:_HEADER_BYTES] and (claimed, rest) != (held, 0):
        return _from_text(content.lower())
    check_point_count(claimed)
    if claimed > held:
        raise cut_short(claimed, "faces")
    # Some writers never go back to fill in the count.
    count = held if claimed == 0 and rest == 0 else claimed
    return Mesh.from_triangles(np.frombuffer(content, _FACET, count, _HEADER_BYTES)["corners"])


def _from_text(text: bytes) -> Mesh:
    # A solid's name may contain any word.
    facets = text[max(text.find(b"facet"), 0) :]
    values = number_stream(b"".join(_VERTEX.findall(facets)))
    if len(values) == 0:
        raise InputError("it has no facets")
    if len(values) % 9 or len(values) > 9 * len(re.findall(rb"end\s*loop", facets)):
        raise InputError("one of its facets is not a whole triangle; it may be cut short")
    return Mesh.from_triangles(values.reshape(-1, 3, 3))
