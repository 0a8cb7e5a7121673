"""Held-out faults for the ResNet in Keras."""

PLACE = []
LOOP = []
