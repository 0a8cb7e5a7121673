"""Held-out faults for the hand-written LSTM in PyTorch."""

PLACE = []
LOOP = []
