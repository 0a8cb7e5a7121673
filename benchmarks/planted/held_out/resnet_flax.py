"""Held-out faults for the ResNet in Flax."""

PLACE = []
LOOP = []
