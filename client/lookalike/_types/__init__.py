"""Items, values and reports, which the rest of the SDK shares."""
