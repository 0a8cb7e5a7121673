"""For each port, a module of the same name lists its PLACE faults and its LOOP faults."""
