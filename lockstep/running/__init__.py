"""Running implementations in worker processes, and recording what they yield."""
