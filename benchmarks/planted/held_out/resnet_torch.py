"""Held-out faults for the ResNet's second spelling in PyTorch."""

PLACE = []
LOOP = []
