"""The two devices, their targets, and the loss."""

from typing import NamedTuple

import numpy as np
from ceviche_challenges import mode_converter, params, units, wdm
from scipy.special import expit

from examples.photonics.simulation import ReducedSimulation

WAVELENGTHS = (1270.0, 1290.0)  # nm
GRID = params.CevicheSimParams(resolution=40 * units.nm, wavelengths=units.Array(WAVELENGTHS, units.nm))
STRAY_DB = -20.0  # the most that may be reflected, or leave by a wrong port


class Device(NamedTuple):
    model: object
    exits: tuple[int, int]  # the port by which each wavelength should leave
    transmission_db: float  # the least that must

    @property
    def wanted(self):
        return np.arange(len(self.model.ports)) == np.array(self.exits)[:, None]

    @property
    def cutoffs(self):
        return 10 ** (np.where(self.wanted, self.transmission_db, STRAY_DB) / 10)

    def meets_targets(self, powers):
        return bool(np.all((powers > self.cutoffs) == self.wanted))

    def objective(self, wavelengths=WAVELENGTHS):
        """The slides' loss: the squared softplus of each miss, in units of the narrowest valid range.

        A design that meets every target has a loss of 0.
        """
        simulations = [ReducedSimulation(self.model, nanometres) for nanometres in wavelengths]
        per_power = np.where(self.wanted, -1, 1) / 10 ** (STRAY_DB / 10)

        def loss_and_gradient(design):
            powers, backwards = zip(*(simulation.powers(design) for simulation in simulations), strict=True)
            miss = per_power * (np.array(powers) - self.cutoffs)
            softplus = np.logaddexp(0, miss)
            slopes = 2 * softplus * expit(miss) * per_power
            gradient = sum(backward(row) for backward, row in zip(backwards, slopes, strict=True))
            return 0.0 if self.meets_targets(np.array(powers)) else float((softplus**2).sum()), gradient

        return loss_and_gradient


def converter():
    """Turns a waveguide's first mode into its second, in 1.6 x 1.6 µm of silicon and oxide."""
    nm = units.nm
    spec = mode_converter.prefabs.mode_converter_spec_12(
        left_wg_width=400 * nm,
        left_wg_mode_padding=520 * nm,
        right_wg_mode_padding=520 * nm,
        wg_length=720 * nm,
        padding=400 * nm,
        port_pml_offset=40 * nm,
        variable_region_size=(1600 * nm, 1600 * nm),
        cladding_permittivity=2.25,
        input_monitor_offset=40 * nm,
    )
    return Device(mode_converter.model.ModeConverterModel(GRID, spec), exits=(1, 1), transmission_db=-0.5)


def multiplexer():
    """Sends each of two wavelengths to its own waveguide, in 3.2 x 3.2 µm."""
    return Device(wdm.model.WdmModel(GRID, wdm.prefabs.wdm_spec()), exits=(1, 2), transmission_db=-3.0)
