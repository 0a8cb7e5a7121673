"""More PLACE and LOOP faults for each port, written without sight of the locator."""
