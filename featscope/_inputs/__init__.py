"""Inputs as people have them, turned into the arrays that a model declares."""

from .casting import is_numbers
from .files import load_arrays, load_inputs
from .images import Picture, Preprocessing, is_image, read_image
from .matching import match_inputs, match_shapes

__all__ = [
    "Picture",
    "Preprocessing",
    "is_image",
    "is_numbers",
    "load_arrays",
    "load_inputs",
    "match_inputs",
    "match_shapes",
    "read_image",
]
