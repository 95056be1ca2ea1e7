"""The embedding server, on a tiny BERT with random weights that the transformers library writes."""

import json
import sys
import threading
import urllib.error
import urllib.request

import numpy as np
import pytest
from helpers import ROOT, counting
from tokenizers import Tokenizer, models, pre_tokenizers

sys.path.append(str(ROOT / "examples"))
import embeddings

WORDS = ["[PAD]", "[UNK]", "a", "cat", "sat", "on", "the", "mat"]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("bert")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=40, initializer_range=0.5, **sizes)
    (peer := transformers.BertModel(config).eval()).save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return embeddings.Embedder(str(folder)), peer


def test_requests_of_any_size_share_a_few_traces_and_agree_with_transformers(pair, rng):
    (embed, peer), torch = pair, pytest.importorskip("torch")
    with counting() as grown:
        for count in (3, 1, 5, 2, 1, 70, 9):
            sentences = [" ".join(rng.choice(WORDS[2:], rng.integers(2, 60))) for _ in range(count)]
            tokens, is_token = map(torch.tensor, embed.tokenize(sentences))
            states = peer(tokens, attention_mask=is_token).last_hidden_state.detach()
            expected = torch.nn.functional.normalize((states * is_token[..., None]).sum(1))
            np.testing.assert_allclose(embed(sentences), expected, atol=1e-4)
    assert grown["traces"] <= 5


def test_the_server_answers_and_refuses(pair):
    def post(body):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{server.server_port}", body) as answer:
                return json.load(answer)
        except urllib.error.HTTPError as error:
            with error:
                return json.load(error)["error"]

    with embeddings.server(pair[0], 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        np.testing.assert_allclose(post(b'["a cat", "the mat sat"]'), pair[0](["a cat", "the mat sat"]))
        assert ["list of one or more strings" in post(body) for body in (b"[]", b'"a"', b"[1]")] == [True] * 3
        assert "Expecting value" in post(b"a cat")
        assert "surrogate" in post(rb'["\ud800"]')
        server.shutdown()
