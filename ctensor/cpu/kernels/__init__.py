"""Inner loops. The build expands each template here once for every instruction set."""
