"""One search: resolve the examples, retrieve candidates, rank them, and finish the page."""
