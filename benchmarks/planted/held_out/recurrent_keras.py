"""Held-out faults for the LSTM in Keras."""

PLACE = []
LOOP = []
