"""Held-out faults for the fine-tuning of DistilGPT2."""

PLACE = []
LOOP = []
