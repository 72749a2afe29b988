"""The built-in presets."""

from lookalike_server.api import Part, Preset, hookimpl


@hookimpl
def lookalike_presets() -> list[Preset]:
    return [
        Preset(
            name="dino",
            description="DINOv2-small: what a picture shows, as a vector and regions. One 88 MB download.",
            parts=(Part(extractor="dino"),),
        ),
        Preset(name="vectors", description="Your own vectors, by cosine. The first item fixes their length."),
    ]
