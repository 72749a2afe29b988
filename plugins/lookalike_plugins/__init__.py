"""The built-in backends, extractors, measures, rankers, rerankers and presets."""
