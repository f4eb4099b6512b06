"""Plain containers as one deflated array of bytes, with nothing lost.

In a compact model the keys, and what pickle says of each array, would be a third of the file.
"""

import io
import json
import math
import zlib
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, str)


def packed(saved: dict[str, Any]) -> dict[str, Any]:
    """Split containers into an outline in JSON, the arrays' bytes, and all other objects."""
    parts: list[bytes] = []
    objects: list[Any] = []

    def outline(value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: outline(each) for key, each in value.items()}
        if type(value) in (list, tuple):
            return [type(value).__name__, *map(outline, value)]
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            # Like bytes of like numbers deflate best side by side, so the first axis goes last.
            each_byte = np.frombuffer(value.tobytes("F"), np.uint8).reshape(-1, value.itemsize)
            parts.append(each_byte.tobytes("F"))
            return ["array", value.dtype.str, *value.shape]
        objects.append(value)
        return ["object", len(objects) - 1]

    text = json.dumps(outline(saved), separators=(",", ":")).encode()
    deflated = zlib.compress(b"".join([text, b"\n", *parts]))
    return {"deflated": np.frombuffer(deflated, np.uint8).copy(), "objects": objects}


def unpacked(saved: dict[str, Any]) -> dict[str, Any]:
    """Undo :func:`packed`, if it was applied."""
    if "deflated" not in saved:
        return saved
    stream = io.BytesIO(zlib.decompress(saved["deflated"].tobytes()))

    def rebuilt(outline: Any) -> Any:
        if isinstance(outline, dict):
            return {key: rebuilt(each) for key, each in outline.items()}
        if not isinstance(outline, list):
            return outline
        kind, *rest = outline
        if kind == "object":
            return saved["objects"][rest[0]]
        if kind == "array":
            dtype, shape = np.dtype(rest[0]), rest[1:]
            planes = np.frombuffer(stream.read(dtype.itemsize * math.prod(shape)), np.uint8)
            values = np.frombuffer(planes.reshape(dtype.itemsize, -1).tobytes("F"), dtype)
            return values.reshape(shape, order="F").copy()
        return (tuple if kind == "tuple" else list)(map(rebuilt, rest))

    return rebuilt(json.loads(stream.readline()))
