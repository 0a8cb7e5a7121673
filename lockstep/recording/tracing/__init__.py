"""Following every operation of one step, in any framework."""
