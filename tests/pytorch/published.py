"""Published models, with their own weights, against eager mode: `make test-published`. It downloads about 2 GB."""

import copy
import subprocess
import sys
import tempfile
import warnings

import torch
import transformers as hf

import nabla_lite as nb

TEXTS = ["A wrong number is the worst fault.", "The cat sat on the mat, and looked out of the window all day long."]
REVIEWS = [
    f"The {thing} was {word}."
    for thing in ("film", "story we came for")
    for word in ("superb", "dreadful", "a joy", "dull")
]
DISTILBERT = "distilbert/distilbert-base-uncased"


def tokens(name, texts=TEXTS):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False))


def images(name):
    return {"pixel_values": torch.randn(2, 3, 224, 224)}


def start():
    return {"decoder_input_ids": torch.randint(1000, (2, 5))}


MODELS = {
    "google-bert/bert-base-uncased": (hf.AutoModelForMaskedLM, tokens),
    "openai-community/gpt2": (hf.AutoModelForCausalLM, tokens),
    "google-t5/t5-small": (hf.AutoModelForSeq2SeqLM, lambda name: tokens(name) | start()),
    "google/vit-base-patch16-224": (hf.AutoModelForImageClassification, images),
    "microsoft/resnet-50": (hf.AutoModelForImageClassification, images),
    "openai/whisper-tiny": (
        hf.AutoModelForSpeechSeq2Seq,
        lambda _: {"input_features": torch.randn(2, 80, 3000)} | start(),
    ),
}


def require_close(what, got, wanted):
    error = ((got - wanted).norm() / wanted.norm()).item()
    print(f"{what}: relative error {error:.1e}", flush=True)
    assert error < 1e-4


@torch.no_grad()
def infer(name):
    kind, make_inputs = MODELS[name]
    model, inputs = kind.from_pretrained(name).eval(), make_inputs(name)
    for freezing in (False, True):
        torch._dynamo.reset()
        forward = torch.compile(model, backend="nabla_lite", fullgraph=True, options={"freezing": freezing})
        require_close(f"{name}, {freezing=}", forward(**inputs).logits, model(**inputs).logits)


@torch.no_grad()
def generate(name="openai-community/gpt2"):
    model, options = hf.AutoModelForCausalLM.from_pretrained(name), {"max_new_tokens": 40, "do_sample": False}
    wanted, before = model.generate(**tokens(name, TEXTS[:1]), **options), nb.stats().traces
    model.forward = torch.compile(model.forward, backend="nabla_lite")
    assert model.generate(**tokens(name, TEXTS[:1]), **options).tolist() == wanted.tolist()
    print(f"{name}: the same 40 tokens, from {(traces := nb.stats().traces - before)} traces")
    assert traces <= 3


def fine_tune(wrap=lambda model: model, rank=0):
    """With dropout, and batches of changing length."""
    torch.manual_seed(0)
    model, found = hf.AutoModelForSequenceClassification.from_pretrained(DISTILBERT).train(), []
    for is_compiled in (False, True):
        own = wrap(copy.deepcopy(model))
        forward = torch.compile(own, backend="nabla_lite") if is_compiled else own
        optimizer, losses = torch.optim.AdamW(own.parameters(), lr=5e-5), []
        torch.manual_seed(rank)
        for step in range(8):
            first = (step + rank) % 4 * 2
            loss = forward(**tokens(DISTILBERT, REVIEWS[first : first + 2]), labels=torch.tensor([1, 0])).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        found.append(torch.tensor(losses))
    require_close(f"{DISTILBERT}, rank {rank}, losses from {losses[0]:.3f} to {losses[-1]:.3f}", *found[::-1])


def fine_tune_as_a_rank(rank, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=int(rank))
    fine_tune(torch.nn.parallel.DistributedDataParallel, int(rank))
    torch.distributed.destroy_process_group()


def fine_tune_on_two_ranks():
    with tempfile.TemporaryDirectory() as folder:
        ranks = [subprocess.Popen([sys.executable, __file__, rank, folder]) for rank in "01"]
        assert [rank.wait() for rank in ranks] == [0, 0]


if __name__ == "__main__":
    warnings.filterwarnings("error", "nabla_lite cannot compile")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    if sys.argv[1:]:
        fine_tune_as_a_rank(*sys.argv[1:])
    else:
        list(map(infer, MODELS))
        generate()
        fine_tune()
        fine_tune_on_two_ranks()
