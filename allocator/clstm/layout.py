"""The sizes and constants on which the network's definition and its fused kernel must agree."""

HIDDEN = 16  # one SIMD register; twice as many units scored no better
# What each input is multiplied by before it is squashed, so that its usual values lie near 1.
PRICE_SCALES = (3.0, 2.0, 20.0, 1.0, 1.0, 2.0, 3.0, 5.0, 3.0, 1.0, 1.0, 1.0, 1.0, 3.0, 20.0, 4.0)
JOB_SCALES = (3.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 5.0, 2.0, 4.0, 1.0, 1.0, 3.0, 1.0, 4.0, 10.0, 1.0, 4.0, 1.0)
PRICE_INPUTS, PRICE_OUTPUTS = len(PRICE_SCALES), 6
JOB_INPUTS, JOB_OUTPUTS = len(JOB_SCALES), 7
ITERATIONS = 16

MARGIN = 0.1  # targets may lie this part of a job's range outside it, so that a mix can reach a bound exactly
SPREAD_ROUNDS = 3
FIRST_PROBE = 3  # iterations before any job is probed
PROBE_HOLD = 0.8  # a job probed to run keeps this part of its knee, or the network would learn to undo probes
OUTPUT_GAIN, OUTPUT_LIMIT = 3.0, 20.0  # a job's outputs are logarithms, scaled and then clipped
PRICE_STEP_LIMIT = 12.0
TINY = 1e-100

# An iterate is certified when its gap to the bound is within TOLERANCE of its gain. That alone would not
# notice the jobs of least weight. So each concave job must also be within SHARE_TOLERANCE of its range from
# what it would buy at the price; and where all are concave, a price within PRICE_TOLERANCE must clear.
TOLERANCE = 5e-4
SHARE_TOLERANCE = PRICE_TOLERANCE = 0.01
