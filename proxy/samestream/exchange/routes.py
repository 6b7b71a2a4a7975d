"""The routes that are relayed, and those of them that are recorded too."""

from samestream.apis.messages import COUNT_PATH

_TOKENIZERS = ["tokenize", "detokenize", "v1/tokenize", "v1/detokenize", "chat_tokenize", "apply-template"]
_TOKENIZERS += ["extras/tokenize", "extras/tokenize/count", "extras/detokenize", "v1/convert_ids_to_tokens"]
RECORDED = {("POST", f"/{path}") for path in ("v1/embeddings", "v1/rerank", "v2/rerank", "rerank", *_TOKENIZERS)}
RECORDED.add(("GET", "/tokenizer_info"))
_MEDIA = [f"/v1/audio/{name}" for name in ("speech", "transcriptions", "translations")]
_MEDIA += [f"/v1/images/{name}" for name in ("generations", "edits", "variations", "inpainting", "ocr")]
RELAYED = sorted(RECORDED | {("POST", path) for path in _MEDIA})
NAMED_PATHS = frozenset(path for _, path in RELAYED) | {COUNT_PATH}  # in metrics, beside those that generate
