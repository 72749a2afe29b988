"""The built-in backends. Each has an entry point of its own, so that neither needs the other."""
