"""Held-out faults for the transformer in Flax."""

PLACE = []
LOOP = []
