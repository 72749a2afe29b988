"""The rankers that `auto` runs."""
