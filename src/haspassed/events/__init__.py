"""What ticks are, how they are written, and which fall between two instants. Pure."""
