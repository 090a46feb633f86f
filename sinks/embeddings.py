"""Vectors for a text: its keywords always, and its meaning where the model can be had."""

import logging
import re
from array import array
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from qdrant_edge import Bm25

from hardwon.sinks.points import DENSE_SIZE, Sparse

if TYPE_CHECKING:
    from fastembed import TextEmbedding

_MODEL = "Xenova/all-MiniLM-L6-v2"
_MODEL_FILE = "onnx/model_quantized.onnx"
_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_MOST_REMEMBERED = 4_096
_JOINTS = re.compile(r"[_`]|(?<=[a-z])(?=[A-Z])")

_logger = logging.getLogger(__name__)


class Embedder:
    def __init__(self, keywords_only: bool = False) -> None:
        self._keywords_only = keywords_only
        self._bm25 = Bm25()
        # A lesson keeps its words from one version to the next.
        self._vector = lru_cache(_MOST_REMEMBERED)(self._embed)

    def keywords(self, text: str, is_query: bool = False) -> Sparse | None:
        embed = self._bm25.embed_query if is_query else self._bm25.embed_document
        vector = embed(_in_words(text))
        return Sparse(list(vector.indices), list(vector.values)) if vector.indices else None

    def meaning(self, text: str) -> list[float] | None:
        """The first call may download the model. Without it, there is no vector."""
        return None if self._model is None else list(self._vector(text))

    def _embed(self, text: str) -> "array[float]":
        assert self._model is not None
        # One at a time: with this quantised model, a vector depends on the rest of its batch.
        (vector,) = self._model.embed([_in_words(text)])
        return array("d", vector.tolist())

    @cached_property
    def _model(self) -> "TextEmbedding | None":
        if self._keywords_only:
            return None
        try:
            return _load(_download())
        except Exception as error:  # The hub, HTTP and ONNX libraries share no base class.
            _logger.warning(
                "cannot download the embedding model %s (%s), so recall uses keywords only",
                _MODEL,
                type(error).__name__,
            )
            return None


def _in_words(text: str) -> str:
    """Split identifiers, so that `send_email` is found by "email"."""
    return _JOINTS.sub(" ", text)


def _download() -> str:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    constants.HF_HUB_DISABLE_TELEMETRY = True
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    disable_progress_bars()
    for name in [_MODEL_FILE, *_FILES]:
        cached = try_to_load_from_cache(_MODEL, name)
        path = cached if isinstance(cached, str) else hf_hub_download(_MODEL, name)
    return path.removesuffix(name)


@cache
def _load(folder: str) -> "TextEmbedding":
    import onnxruntime
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    onnxruntime.disable_telemetry_events()
    TextEmbedding.add_custom_model(
        _MODEL,
        PoolingType.MEAN,
        normalization=True,
        sources=ModelSource(hf=_MODEL),
        dim=DENSE_SIZE,
        model_file=_MODEL_FILE,
    )
    return TextEmbedding(_MODEL, cache_dir=folder, threads=1, specific_model_path=folder)
