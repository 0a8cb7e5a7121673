"""Reading tables and traces as users have them, and saving runs."""
