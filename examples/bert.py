"""BERT's encoder, with the names that its published weights have."""

import hub

import nabla_lite as nb
from nabla_lite import nn
from nabla_lite.nn import functional

# With any other value of these, the weights would load and then give wrong numbers.
FIXED_SETTINGS = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute"}
UNUSED_WEIGHTS = ("pooler.", "embeddings.position_ids")


class Residual(nn.Module):
    def __init__(self, inputs: int, config: dict) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, config["hidden_size"])
        self.LayerNorm = nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, x: nb.Tensor, skipped: nb.Tensor) -> nb.Tensor:
        return self.LayerNorm(self.dense(x) + skipped)


class Layer(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        width, inner, self.heads = config["hidden_size"], config["intermediate_size"], config["num_attention_heads"]
        projections = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict({"self": projections, "output": Residual(width, config)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(width, inner)})
        self.output = Residual(inner, config)

    def forward(self, x: nb.Tensor, is_token: nb.Tensor) -> nb.Tensor:
        batch, length, width = x.shape
        q, k, v = (f(x).view(batch, length, self.heads, -1).swapaxes(1, 2) for f in self.attention["self"].values())
        mixed = functional.scaled_dot_product_attention(q, k, v, is_token[:, None, None, :])
        x = self.attention["output"](mixed.swapaxes(1, 2).reshape(batch, length, width), x)
        return self.output(functional.gelu(self.intermediate["dense"](x)), x)


class Bert(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        width, self.longest = config["hidden_size"], config["max_position_embeddings"]
        self.embeddings = nn.ModuleDict(
            {
                "word_embeddings": nn.Embedding(config["vocab_size"], width),
                "position_embeddings": nn.Embedding(self.longest, width),
                "token_type_embeddings": nn.Embedding(config["type_vocab_size"], width),
                "LayerNorm": nn.LayerNorm(width, config["layer_norm_eps"]),
            }
        )
        self.encoder = nn.ModuleDict(
            {"layer": nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))}
        )

    def forward(self, tokens: nb.Tensor, is_token: nb.Tensor) -> nb.Tensor:
        """Both are (sentences, length). `is_token` is False for padding."""
        words, positions, kinds, norm = self.embeddings.values()
        x = norm(words(tokens) + kinds.weight[0] + positions.weight[: tokens.shape[1]])
        for layer in self.encoder["layer"]:
            x = layer(x, is_token)
        return x


def load_model(source: str) -> Bert:
    config = hub.read_config(source)
    for key, needed in FIXED_SETTINGS.items():
        if config.get(key, needed) != needed:
            raise ValueError(f"{source} has {key}={config[key]!r}, and this example runs only {key}={needed!r}")
    try:
        model = Bert(config)
    except KeyError as error:
        raise ValueError(f"{source} is not a BERT: its config.json has no {error}") from None
    weights = {name.removeprefix("bert."): weight for name, weight in hub.read_weights(source).items()}
    hub.load_weights(model, {name: x for name, x in weights.items() if not name.startswith(UNUSED_WEIGHTS)}, source)
    return model.eval()
