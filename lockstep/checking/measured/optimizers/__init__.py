"""Judging an optimizer alone: replaying a side's updates from its gradients."""
