"""One function per command. The command line, Python and pytest all call these."""
