"""An LSTM cell and its linear head in SIMD, with a lane for each hidden unit.

A row holds all that the cell keeps for one job, or for one node's price. Rows lie end to end.
"""

from collections.abc import Mapping

import numpy as np

from allocator.clstm.lanes import (
    WIDTH,
    gated_tanh,
    load,
    multiply_add,
    output_exp,
    own_rows,
    repeat,
    settle,
    sigmoid,
    softsign,
    store,
    zeros,
)
from allocator.compiled import inner, kernel
from allocator.compiled.team import meet

# Where things lie in a row. The inputs follow the hidden state, so that one loop reads both.
HIDDEN, INPUTS, MEMORY, OUTPUTS, ROW = 0, WIDTH, 3 * WIDTH, 4 * WIDTH, 5 * WIDTH
# Where things lie in the packed weights.
_HEAD_BIAS, _HEAD, _BIAS = 0, WIDTH, WIDTH + WIDTH * WIDTH
_GATES, _STRIDE = _BIAS + 4 * WIDTH, 4 * WIDTH


@kernel
def aligned(size: int) -> np.ndarray:
    """Zeroed float32s that start on a cache line, so that no load straddles two."""
    block = np.zeros(size + WIDTH, np.float32)
    start = -np.int64(block.ctypes.data) // 4 % WIDTH
    return block[start : start + size]


def pack_weights(tensors: Mapping[str, np.ndarray], name: str) -> np.ndarray:
    """Lay out the parameters of the network's `NAME_cell` and `NAME_head`."""
    head = np.vstack([tensors[f"{name}_head.bias"], tensors[f"{name}_head.weight"].T])
    parts = [
        np.pad(head, [(0, 0), (0, WIDTH - head.shape[1])]),
        tensors[f"{name}_cell.bias_ih"] + tensors[f"{name}_cell.bias_hh"],
        tensors[f"{name}_cell.weight_hh"].T,
        tensors[f"{name}_cell.weight_ih"].T,
    ]
    return np.concatenate(parts, axis=None, out=aligned(sum(part.size for part in parts)))


@inner
def step(weights: np.ndarray, rows: np.ndarray, count: int, first: bool, exponentiate: bool) -> None:
    """Squash the inputs of `count` rows, advance their cells, and write their outputs.

    Rows go in pairs, to keep both multipliers busy; so there must be room for an even number of them.
    """
    first_row, end_row = own_rows(count)
    begin, end, columns = first_row * ROW, end_row * ROW, (len(weights) - _GATES) // _STRIDE
    meet()
    for row in range(begin, end, ROW):
        for at in range(row + INPUTS, row + MEMORY, WIDTH):
            store(rows, at, softsign(load(rows, at)))
        if first:
            store(rows, row + MEMORY, zeros())
    settle()
    for a in range(begin, end, 2 * ROW):
        b = a + ROW
        enter_a = enter_b = load(weights, _BIAS)
        keep_a = keep_b = load(weights, _BIAS + WIDTH)
        new_a = new_b = load(weights, _BIAS + 2 * WIDTH)
        show_a = show_b = load(weights, _BIAS + 3 * WIDTH)
        k = INPUTS if first else HIDDEN
        while k < columns:  # with `range`, a GPU spends as much on counting as on multiplying
            x, y, at = repeat(rows, a + k), repeat(rows, b + k), _GATES + k * _STRIDE
            w = load(weights, at)
            enter_a, enter_b = multiply_add(w, x, enter_a), multiply_add(w, y, enter_b)
            w = load(weights, at + WIDTH)
            keep_a, keep_b = multiply_add(w, x, keep_a), multiply_add(w, y, keep_b)
            w = load(weights, at + 2 * WIDTH)
            new_a, new_b = multiply_add(w, x, new_a), multiply_add(w, y, new_b)
            w = load(weights, at + 3 * WIDTH)
            show_a, show_b = multiply_add(w, x, show_a), multiply_add(w, y, show_b)
            k += 1
        settle()
        for row, enter, keep, new, show in (
            (a, enter_a, keep_a, new_a, show_a),
            (b, enter_b, keep_b, new_b, show_b),
        ):
            # The gates wait in places that are done with, for short loops whose rows overlap better.
            store(rows, row + INPUTS, enter)
            store(rows, row + INPUTS + WIDTH, keep)
            store(rows, row + OUTPUTS, new)
            store(rows, row + HIDDEN, show)
    for row in range(begin, end, ROW):
        kept = sigmoid(load(rows, row + INPUTS + WIDTH))
        added = gated_tanh(load(rows, row + INPUTS), load(rows, row + OUTPUTS))
        store(rows, row + MEMORY, multiply_add(kept, load(rows, row + MEMORY), added))
    for row in range(begin, end, ROW):
        store(rows, row + HIDDEN, gated_tanh(load(rows, row + HIDDEN), load(rows, row + MEMORY)))
    settle()
    for row in range(begin, end, ROW):
        outputs = load(weights, _HEAD_BIAS)
        for k in range(WIDTH):
            outputs = multiply_add(load(weights, _HEAD + k * WIDTH), repeat(rows, row + HIDDEN + k), outputs)
        store(rows, row + OUTPUTS, outputs)
    if exponentiate:
        for row in range(begin, end, ROW):
            store(rows, row + OUTPUTS, output_exp(load(rows, row + OUTPUTS)))
    meet()
