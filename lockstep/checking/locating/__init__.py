"""Finding where two traces of one step part, by their values alone."""
