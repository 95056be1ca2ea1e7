"""llama.cpp, for `language_model.py`: writing its files, and running them through its C interface."""

import ctypes
from pathlib import Path

import gguf
import llama_cpp as cpp
import numpy as np

import nabla_lite as nb

FORMATS = {8: cpp.LLAMA_FTYPE_MOSTLY_Q8_0, 4: cpp.LLAMA_FTYPE_MOSTLY_Q4_0}

_quiet = cpp.llama_log_callback(lambda *_: None)
cpp.llama_log_set(_quiet, None)
cpp.llama_backend_init()


def convert(model: nb.nn.Module, folder: Path) -> None:
    """Writes F16, and has llama.cpp's own quantiser make Q8_0 and Q4_0 of that."""
    config, writer = model.config, gguf.GGUFWriter(folder / "16.gguf", "llama")
    writer.add_vocab_size(config.vocabulary)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.inner_width)
    writer.add_block_count(config.layers)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.key_heads)
    writer.add_rope_dimension_count(config.head_width)
    writer.add_rope_freq_base(config.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for name, parameter in model.named_parameters():
        weight = parameter.numpy().astype(np.float16 if parameter.ndim == 2 else np.float32)
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbouring coordinates, and not a head's two halves
            weight = weight.reshape(-1, 2, config.head_width // 2, config.width).swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(names.get_name(name if "lm_head" in name else f"model.{name}", (".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for bits, kind in FORMATS.items():
        options = cpp.llama_model_quantize_default_params()
        options.ftype = kind
        if cpp.llama_model_quantize(bytes(folder / "16.gguf"), bytes(folder / f"{bits}.gguf"), ctypes.byref(options)):
            raise RuntimeError(f"llama.cpp could not quantise the model to {bits} bits")


class Peer:
    def __init__(self, path: str, capacity: int, threads: int) -> None:
        model = cpp.llama_model_load_from_file(path.encode(), cpp.llama_model_default_params())
        options = cpp.llama_context_default_params()
        options.n_ctx, options.n_threads, options.n_threads_batch = capacity, threads, threads
        self.context, self.batch = cpp.llama_init_from_model(model, options), cpp.llama_batch_init(capacity, 0, 1)
        self.vocabulary = cpp.llama_vocab_n_tokens(cpp.llama_model_get_vocab(model))

    def decode(self, tokens: list[int], start: int, wanted: int) -> np.ndarray:
        """The logits after each of the last `wanted` tokens."""
        if start == 0:
            cpp.llama_memory_clear(cpp.llama_get_memory(self.context), False)
        batch = self.batch
        batch.n_tokens = len(tokens)
        for n, token in enumerate(tokens):
            batch.token[n], batch.pos[n], batch.n_seq_id[n], batch.seq_id[n][0] = token, start + n, 1, 0
            batch.logits[n] = n >= len(tokens) - wanted
        if cpp.llama_decode(self.context, batch):
            raise RuntimeError("llama.cpp could not decode")
        return np.ctypeslib.as_array(cpp.llama_get_logits(self.context), (wanted, self.vocabulary))

    def generate(self, prompt: list[int], count: int) -> None:
        fresh, start = prompt, 0
        for _ in range(count):
            fresh, start = [int(self.decode(fresh, start, 1).argmax())], start + len(fresh)

    def logits(self, tokens: list[int]) -> np.ndarray:
        return self.decode(tokens, 0, len(tokens))
