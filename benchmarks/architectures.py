"""Published architectures as the transformers library writes them, with random weights, so that nothing is downloaded.

Each case is a model and the shape of its input. Two axes are token numbers, unless the model takes sound.
"""

import torch
import transformers as hf


def minilm():
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return hf.BertModel(config, add_pooling_layer=False)


def vit_small():
    config = hf.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536)
    return hf.ViTModel(config, add_pooling_layer=False)


def resnet18():
    return hf.ResNetModel(hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]))


def mobilenet_v2():
    return hf.MobileNetV2Model(hf.MobileNetV2Config(), add_pooling_layer=False)


def llama():
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    return hf.LlamaModel(hf.LlamaConfig(**sizes, num_hidden_layers=8, vocab_size=8000, use_cache=False))


def gpt2():
    return hf.GPT2Model(hf.GPT2Config(n_layer=4, vocab_size=8000, use_cache=False))


def t5():
    return hf.T5EncoderModel(hf.T5Config(vocab_size=8000))


def whisper():
    return hf.WhisperModel(hf.WhisperConfig(decoder_layers=1)).encoder


def wav2vec2():
    return hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=2))


def resnet50():
    return hf.ResNetModel(hf.ResNetConfig())


def convnext():
    return hf.ConvNextModel(hf.ConvNextConfig(layer_scale_init_value=0.1))


def swin():
    return hf.SwinModel(hf.SwinConfig(), add_pooling_layer=False)


def segformer():
    return hf.SegformerModel(hf.SegformerConfig())


def regnet():
    return hf.RegNetModel(hf.RegNetConfig(depths=[1, 3, 8, 2], hidden_sizes=[64, 128, 320, 768], groups_width=16))


CASES = {
    "infer": {
        "minilm_batch": (minilm, (8, 64)),
        "minilm_query": (minilm, (1, 12)),
        "vit_small": (vit_small, (1, 3, 224, 224)),
        "resnet18": (resnet18, (1, 3, 224, 224)),
        "mobilenet_v2": (mobilenet_v2, (1, 3, 224, 224)),
        "llama_prompt": (llama, (1, 128)),
    },
    "train": {
        "minilm": (minilm, (8, 64)),
        "resnet18": (resnet18, (8, 3, 128, 128)),
        "mobilenet_v2": (mobilenet_v2, (8, 3, 128, 128)),
        "llama": (llama, (2, 128)),
    },
    "further": {
        "gpt2": (gpt2, (1, 100)),
        "t5": (t5, (4, 50)),
        "whisper": (whisper, (1, 80, 3000)),
        "wav2vec2": (wav2vec2, (1, 32000)),
        "resnet50": (resnet50, (1, 3, 224, 224)),
        "convnext": (convnext, (1, 3, 224, 224)),
        "swin": (swin, (1, 3, 224, 224)),
        "segformer": (segformer, (1, 3, 256, 256)),
        "regnet": (regnet, (1, 3, 224, 224)),
    },
}


class HiddenStates(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x)[0]


def build(group, name):
    """The model, an input, and weights for its outputs in a loss. Dropout is off, so that values can be compared."""
    torch.manual_seed(0)
    make, shape = CASES[group][name]
    model = HiddenStates(make()).eval()
    x = torch.randint(1000, shape) if model.model.main_input_name == "input_ids" else torch.randn(shape)
    norms = [layer.train() for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0  # one batch then sets the statistics, so that values keep their scale
    with torch.no_grad():
        weights = torch.randn_like(model(x))
    for norm in norms:
        norm.train(group == "train")
    return model, x, weights
