"""Files that Lockstep writes and reads back: traces, saved runs and the format around them."""
