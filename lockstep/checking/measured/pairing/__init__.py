"""Finding which of the port's tensors stand for which of the reference's, with no name map."""
