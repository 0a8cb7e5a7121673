"""Judging logistic regression, with a budget that is derived by replaying each step."""
