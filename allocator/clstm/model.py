"""The tuned CLSTM's weights."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from allocator import model_files
from allocator.clstm import cell, layout
from allocator.errors import UserError

KIND = "clstm"
SHIPPED = Path(__file__).with_name("weights.safetensors")


def _shapes(name: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    gates = 4 * layout.HIDDEN
    return {
        f"{name}_cell.weight_ih": (gates, inputs),
        f"{name}_cell.weight_hh": (gates, layout.HIDDEN),
        f"{name}_cell.bias_ih": (gates,),
        f"{name}_cell.bias_hh": (gates,),
        f"{name}_head.weight": (outputs, layout.HIDDEN),
        f"{name}_head.bias": (outputs,),
    }


SHAPES = _shapes("price", layout.PRICE_INPUTS, layout.PRICE_OUTPUTS)
SHAPES |= _shapes("job", layout.JOB_INPUTS, layout.JOB_OUTPUTS)


class Model:
    """Parameters under their PyTorch names, and packed for the fused kernel."""

    def __init__(self, tensors: Mapping[str, np.ndarray], id: str = "unsaved") -> None:
        self.tensors, self.id = tensors, id
        self.packed = (cell.pack_weights(tensors, "price"), cell.pack_weights(tensors, "job"))


def load(path: Path) -> Model:
    tensors = model_files.load(path, KIND).tensors
    for name in sorted(SHAPES.keys() | tensors.keys()):
        found = tensors[name].shape if name in tensors else None
        if found != SHAPES.get(name):
            raise UserError(f"{path} does not match this network: {name} is {found}, not {SHAPES.get(name)}")
        if not np.isfinite(tensors[name]).all():
            raise UserError(f"{path} is damaged: {name} is not finite")
    return Model(tensors, model_files.identify(path))


@functools.cache
def default() -> Model:
    """The model that CPUSHARE_MODEL names, or else the shipped one."""
    return load(Path(os.environ.get("CPUSHARE_MODEL") or SHIPPED))
