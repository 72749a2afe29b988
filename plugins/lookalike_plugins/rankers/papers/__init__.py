"""Published rankers, as their papers define them."""
