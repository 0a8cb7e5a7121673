"""Judging any model against the user's own reference, with budgets that are measured."""
