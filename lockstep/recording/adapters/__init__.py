"""One adapter per framework. Each is imported only once the user's code has imported that."""
