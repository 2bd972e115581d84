"""Moving subscribers from one instant with work to the next. The fake and staging clocks share it."""
