"""Pairs of correct training scripts, and faults to plant in the port of each.

A model wrote this without sight of the locator, so the places, lines and causes are
model-labelled. `plant` draws one case; `python -m benchmarks.planted` checks them all.
"""

from benchmarks.planted.planter import GROUPS, Planted, each_held_out, plant

__all__ = ["GROUPS", "Planted", "each_held_out", "plant"]
