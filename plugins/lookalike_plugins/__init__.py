"""The built-in extractors, measures, rankers and presets."""
