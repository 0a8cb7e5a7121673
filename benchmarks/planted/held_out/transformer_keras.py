"""Held-out faults for the transformer in Keras."""

PLACE = []
LOOP = []
