"""The accuracy and speed of the solvers, through each interface."""
