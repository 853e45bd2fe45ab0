"""ceviche's frequency-domain equations, reduced to the design region.

Nothing outside that region changes between designs, so it is eliminated once (a Schur complement). A design
then costs one small factorisation, which its adjoint reuses.
"""

import autograd
import autograd.numpy as anp
import ceviche
import numpy as np
from ceviche.constants import C_0, EPSILON_0, MU_0
from ceviche_challenges.scattering import calculate_amplitudes
from scipy import sparse
from scipy.sparse.linalg import splu


class ReducedSimulation:
    """Light of one wavelength enters by the first port of a ceviche-challenges model."""

    def __init__(self, model, nanometres):
        omega = 2 * np.pi * C_0 / (nanometres * 1e-9)
        empty = model.epsilon_r(np.zeros(model.design_variable_shape))
        grid = ceviche.fdfd_ez(omega, model.dl, empty, [model.pml_width] * 2)
        per_permittivity = -EPSILON_0 * omega**2
        self.per_solid = per_permittivity * (model.slab_permittivity - model.cladding_permittivity)
        curl = -(grid.Dxf @ grid.Dxb + grid.Dyf @ grid.Dyb) / MU_0
        system = sparse.csr_array(curl + sparse.diags(per_permittivity * empty.ravel()))
        source = 1j * omega * model.ports[0].source_fdfd(omega, model.dl, model.epsilon_r_bg()).ravel()
        waves = [(model.ports[0], 0)] + [(port, 1) for port in model.ports]  # the one in, then those out
        probes = np.array([_probe(model, grid, port, direction) for port, direction in waves])

        inside = model.design_region.ravel()
        outer = _factorise(system[~inside][:, ~inside])
        outwards, inwards = system[~inside][:, inside].tocsc(), system[inside][:, ~inside]
        rim = np.flatnonzero(np.diff(outwards.indptr))
        echo, lit = outer.solve(outwards[:, rim].toarray()), outer.solve(source[~inside])
        spread = sparse.eye_array(inside.sum(), format="csr")[rim]
        self.system = system[inside][:, inside] - sparse.csr_array(inwards @ echo) @ spread
        self.source = source[inside] - inwards @ lit
        self.probes = probes[:, inside] - probes[:, ~inside] @ echo @ spread
        self.direct = probes[:, ~inside] @ lit

    def powers(self, design):
        """The fraction of the power that leaves by each port, and a function that turns a gradient in
        those fractions into one in the design."""
        factors = _factorise(self.system + sparse.diags_array(self.per_solid * design.ravel()))
        field = factors.solve(self.source)
        amplitudes = self.direct + self.probes @ field
        scattering = amplitudes[1:] / amplitudes[0]

        def backward(slopes):
            by_wave_out = 2 * slopes * scattering.conj() / amplitudes[0]
            by_wave = np.concatenate([[-by_wave_out @ scattering], by_wave_out])
            adjoint = factors.solve(by_wave @ self.probes, trans="T")
            return -(self.per_solid * adjoint * field).real.reshape(design.shape)

        return abs(scattering) ** 2, backward


def _factorise(matrix):
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True})


def _probe(model, grid, port, direction):
    """A wave's amplitude is linear in the field. These are its coefficients on Ez."""

    def amplitude(fields):
        ez, hy, hx = fields
        waves = calculate_amplitudes(grid.omega, model.dl, port, ez, hy, hx, model.epsilon_r_bg())
        return anp.real(waves[direction])

    ez, hy, hx = autograd.grad(amplitude)(np.zeros((3, *model.shape), complex)).reshape(3, -1)
    return ez + (grid.Dxb.T @ hy - grid.Dyb.T @ hx) / (1j * grid.omega * MU_0)
