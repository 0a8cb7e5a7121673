"""Running a user's script as it is, and keeping it from doing harm."""
