"""Correct and faulty ports, written by a model from the contract alone, without sight of the
harness. The faults follow the catalogue of mistakes, and some go beyond it.

The squared loss is taken to be the mean of (sigmoid(z) - y)², with no factor of one half.
"""
