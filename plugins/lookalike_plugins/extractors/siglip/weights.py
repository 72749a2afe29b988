"""The publisher's weights of SigLIP 2, in parts, so that a server that never sees text downloads a quarter of them."""

from functools import partial

from lookalike_plugins.extractors.vit.hub import Download

REPOSITORY = "google/siglip2-base-patch16-224"
REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"

_part = partial(Download, title="SigLIP 2", repository=REPOSITORY, revision=REVISION, file="model.safetensors")
_text_part = partial(_part, title="SigLIP 2's text model", first_use="do a text search")

HEADER = _part(
    start=0,
    size=49_024,
    sha256="167617e55db5fb474d2078c2644c8cf53bc326a7a79b738054dd1f6acdd00777",
)
# With the text's position embeddings, and the logit scale and bias.
TOKEN_TABLE = _text_part(
    start=49_024,
    size=786_628_616,
    sha256="113b5fa30930ba66208b11dc65c856397cca2e6b0b3dde6880a5e06771a18abe",
)
TEXT_TOWER = _text_part(
    start=786_677_640,
    size=342_586_368,
    sha256="c28783ad42ad27cc54dfc4f69b9ee3effdf05ca4fef02238f51bf1d0c19b3102",
)
PICTURE_TOWER = _part(
    start=1_129_264_008,
    size=371_536_896,
    sha256="18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5",
)
VOCABULARY = _text_part(
    file="tokenizer.model",
    start=0,
    size=4_241_003,
    sha256="61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2",
)
