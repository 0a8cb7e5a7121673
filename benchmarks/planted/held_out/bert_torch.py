"""Held-out faults for the fine-tuning of MiniLM."""

PLACE = []
LOOP = []
