"""How a run computes: its formats, its loss scale and its randomness, in any framework."""
