"""Reading users' tables, and turning their columns into features and labels."""
