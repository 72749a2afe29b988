"""Turns a text into SigLIP 2's vector."""

from lookalike_plugins.extractors.siglip.weights import HEADER, TEXT_TOWER, TOKEN_TABLE, VOCABULARY
from lookalike_plugins.extractors.vit.cache import cached
from lookalike_plugins.extractors.vit.hub import fetch
from lookalike_plugins.extractors.vit.runtime import Network
from lookalike_plugins.extractors.vit.tensors import fetch_tensors
from lookalike_server.api import Floats, Reason, RefusalError

_TOKENS = "text_model.embeddings.token_embedding.weight"
_POSITIONS = "text_model.embeddings.position_embedding.weight"


class TextEncoder:
    """Runs on the CPU, a text at a time. The token table stays on disk. Any number of threads may call it."""

    def __init__(self, name: str) -> None:
        from sentencepiece import SentencePieceProcessor

        self._network = Network(cached(f"{name}.model", _build_model))
        # The 34 MB `tokenizer.json` would give the same tokens, in several hundred MB of memory.
        self._tokenizer = SentencePieceProcessor(model_proto=fetch(VOCABULARY, TOKEN_TABLE)[0].read())
        (self._table,) = fetch_tensors(HEADER, TOKEN_TABLE)
        self._positions = self._table[_POSITIONS]

    def encode(self, text: str) -> Floats:
        embeddings = self._table.rows(_TOKENS, self.token_ids(text)) + self._positions
        vector: Floats = self._network.run(embeddings[None])[0, 0]
        return vector

    def token_ids(self, text: str) -> list[int]:
        """SigLIP was trained on lower case with single spaces, padded to full length and unmasked."""
        ids: list[int] = self._tokenizer.encode(" ".join(text.lower().split()), add_eos=True)
        if len(ids) > (limit := len(self._positions)):
            raise RefusalError(
                Reason.LIMIT_EXCEEDED,
                f"The text has {len(ids) - 1:,} tokens, and this model reads at most {limit - 1} tokens (words or "
                "parts of words). Shorten it.",
            )
        return ids + [self._tokenizer.pad_id()] * (limit - len(ids))


def _build_model() -> bytes:
    from lookalike_plugins.extractors.siglip.graph import text_model

    # All the parts are fetched at once, so that progress has one total.
    fetch(VOCABULARY, TEXT_TOWER, TOKEN_TABLE)
    return text_model(fetch_tensors(HEADER, TEXT_TOWER)[0])
