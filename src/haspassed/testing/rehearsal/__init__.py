"""Living a story many times, with the troubles that production has, to see if its outcome changes."""
