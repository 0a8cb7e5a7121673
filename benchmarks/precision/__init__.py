"""Small mixed-precision training loops, with correct ports and faulty ones.

A model wrote this package without sight of the harness, so that nothing here is shaped by what
the harness can or cannot see. `jobs` draws a job and lists its ports and faults, and `sides`
runs them.
"""
