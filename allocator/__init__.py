"""The mathematics: arrays in, shares out."""
