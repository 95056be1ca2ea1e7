"""Sentence embeddings from a published model. Requests of any number and length of sentences share a few programs.

python examples/embeddings.py "A cat sat on the mat." "The kitten is on the rug." "Rates rose in March."
python examples/embeddings.py --port 8000 &
curl localhost:8000 --data '["A cat sat on the mat.", "Rates rose in March."]'
"""

import argparse
import contextlib
import functools
import json
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import bert
import hub
import numpy as np
from command_line import Parser, bounded, short_errors

import nabla_lite as nb
from nabla_lite.nn import functional

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MOST_TOKENS = 256  # that the model was trained on. The rest of a longer text is left out.
BATCH = 64  # sentences
MOST_BYTES = 2**20  # of a request


class Embedder:
    def __init__(self, source: str = MODEL, device: nb.Device | str = "cpu") -> None:
        self.model, self.tokenizer = bert.load_model(source).to(device), hub.read_tokenizer(source)
        self.tokenizer.enable_truncation(min(MOST_TOKENS, self.model.longest))
        self.tokenizer.enable_padding()

    def tokenize(self, sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Padded only to the longest of them."""
        encoded = self.tokenizer.encode_batch(list(sentences))
        return np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded], bool)

    @nb.jit(dynamic=True)
    @nb.no_grad()
    def pooled(self, tokens: nb.Tensor, is_token: nb.Tensor) -> nb.Tensor:
        """The mean over each sentence's tokens, scaled to length 1."""
        return functional.normalize(nb.where(is_token[..., None], self.model(tokens, is_token), 0).sum(1))

    def __call__(self, sentences: Sequence[str]) -> np.ndarray:
        batches = (sentences[start : start + BATCH] for start in range(0, len(sentences), BATCH))
        return np.concatenate([self.pooled(*self.tokenize(batch)).numpy() for batch in batches])


class Handler(BaseHTTPRequestHandler):
    """Answers a POST of a JSON list of strings with a JSON list of vectors."""

    def __init__(self, embed: Embedder, *arguments: object) -> None:
        self.embed = embed
        super().__init__(*arguments)

    def do_POST(self) -> None:
        try:
            length = int(self.headers.get("Content-Length", 0))
            if not 0 < length <= MOST_BYTES:
                raise ValueError(f"a request must have from 1 to {MOST_BYTES:,} bytes, not {length:,}")
            sentences = json.loads(self.rfile.read(length))
            if not (isinstance(sentences, list) and sentences and all(isinstance(x, str) for x in sentences)):
                raise ValueError("a request must be a JSON list of one or more strings")
            "".join(sentences).encode()  # JSON can spell half of a surrogate pair, which is no text
        except (ValueError, RecursionError) as error:
            self.answer(HTTPStatus.BAD_REQUEST, {"error": str(error)})
        else:
            self.answer(HTTPStatus.OK, self.embed(sentences).tolist())

    def answer(self, status: HTTPStatus, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def server(embed: Embedder, port: int) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), functools.partial(Handler, embed))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = Parser(description=__doc__.splitlines()[0])
    parser.add_argument("sentences", nargs="*", default=argparse.SUPPRESS, help="to compare with the first")
    parser.add_argument("--port", type=bounded(int, 0, 2**16), help="serve on this port of this computer")
    parser.add_argument("--model", default=MODEL, help="a BERT with mean pooling: a folder, or a name on the hub")
    parser.add_device()
    options = parser.parse_args(arguments)
    if not (sentences := getattr(options, "sentences", [])) and options.port is None:
        parser.error("give some sentences, or a --port")
    with short_errors():
        embed = Embedder(options.model, options.device)
        listener = None if options.port is None else server(embed, options.port)
    if sentences:
        vectors = embed(sentences)
        print(*(f"{score:6.3f}  {text}" for score, text in zip(vectors @ vectors[0], sentences, strict=True)), sep="\n")
    if listener:
        print(f"serving at http://127.0.0.1:{listener.server_port}", flush=True)
        with listener, contextlib.suppress(KeyboardInterrupt):
            listener.serve_forever()


if __name__ == "__main__":
    main()
