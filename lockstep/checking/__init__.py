"""Deciding whether a run is right, how much that shows, and what explains it if not."""
