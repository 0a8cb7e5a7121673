"""The maximum-likelihood fit, and the model file that holds it."""
