"""Inverse photonic design with SurCo: `python -m examples.photonics --help`."""
