"""The linear solver: draw a design with a brush, so that no solid and no gap is finer than the brush."""

import numpy as np
from numba import njit
from scipy import ndimage

BRUSH = ndimage.generate_binary_structure(2, 1)  # a 3 x 3 cross
BRISTLES = np.argwhere(BRUSH) - np.array(BRUSH.shape) // 2
BLANK, VOID, SOLID = -1, 0, 1


def is_drawable(design):
    """Whether the solid and the void are each a union of stamps. A stamp may overhang the edge."""
    return all(
        np.array_equal(
            ndimage.binary_dilation(ndimage.binary_erosion(part, BRUSH, border_value=1), BRUSH), part
        )
        for part in (design == SOLID, design == VOID)
    )


def draw(costs):
    """A drawable design that is solid where the costs are low: stamps go down cheapest first."""
    solid = ndimage.correlate(costs, BRUSH.astype(float), mode="constant").ravel()
    stamp_costs = np.stack([-solid, solid])
    order = np.argsort(stamp_costs, axis=None)
    return _stamp_in_order(order, stamp_costs, _footprints(*costs.shape)).reshape(costs.shape).astype(float)


@njit(cache=True)
def _footprints(rows, columns):
    """The pixels under the stamp at each pixel, and so also the stamps over it; -1 beyond the edge."""
    under = np.full((rows * columns, len(BRISTLES)), -1)
    for pixel in range(rows * columns):
        for bristle in range(len(BRISTLES)):
            row, column = pixel // columns + BRISTLES[bristle, 0], pixel % columns + BRISTLES[bristle, 1]
            if 0 <= row < rows and 0 <= column < columns:
                under[pixel, bristle] = row * columns + column
    return under


@njit(cache=True)
def _stamp_in_order(order, stamp_costs, under):
    pixels = len(under)
    design = np.full(pixels, BLANK)
    barred = np.zeros((2, pixels), np.bool_)  # the stamp would cover a pixel of the other material
    reachable = np.stack(((under >= 0).sum(axis=1), (under >= 0).sum(axis=1)))  # stamps left for a pixel
    for choice in order:
        material, stamp = divmod(choice, pixels)
        if barred[material, stamp]:
            continue
        # A stamp can put pixels out of the other material's reach. Covering those before anything else
        # leaves every blank pixel open to both materials, so the drawing never gets stuck.
        forced = [0][:0]
        while stamp >= 0:
            for pixel in under[stamp]:
                if pixel >= 0 and design[pixel] == BLANK:
                    design[pixel] = material
                    _bar_stamps_over(pixel, barred[1 - material], reachable[1 - material], under, forced)
            stamp = _cheapest_cover(forced, design, barred[material], stamp_costs[material], under)
    return design


@njit(cache=True)
def _bar_stamps_over(pixel, barred, reachable, under, forced):
    for stamp in under[pixel]:
        if stamp >= 0 and not barred[stamp]:
            barred[stamp] = True
            for other in under[stamp]:
                if other >= 0:
                    reachable[other] -= 1
                    if reachable[other] == 0:
                        forced.append(other)


@njit(cache=True)
def _cheapest_cover(forced, design, barred, costs, under):
    best = -1
    for pixel in forced:
        if design[pixel] == BLANK:
            for stamp in under[pixel]:
                if stamp >= 0 and not barred[stamp] and (best < 0 or costs[stamp] < costs[best]):
                    best = stamp
    return best
