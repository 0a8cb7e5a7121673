"""Held-out faults for the transformer's second spelling in PyTorch."""

PLACE = []
LOOP = []
