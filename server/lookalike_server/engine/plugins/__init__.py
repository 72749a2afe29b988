"""The installed plugins, and the presets and fingerprints made of them."""
