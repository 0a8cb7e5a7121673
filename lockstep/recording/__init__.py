"""What runs inside a worker and turns a training loop into numbers. It needs only NumPy."""
