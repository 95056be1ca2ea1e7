"""Fine-tune a Llama-style model on a text file with LoRA. Its own weights stay frozen, and may be quantised."""

from pathlib import Path

import hub
import llama_files
from command_line import Parser, bounded, positive, read_text, short_errors
from training import Plan, Trainer

import nabla_lite as nb


def main(arguments: list[str] | None = None) -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("text", type=Path, help="the file")
    parser.add_argument("--encoding", default="utf-8", help="of the file, such as utf-16 or cp1252")
    parser.add_argument(
        "--model", default=llama_files.DEFAULT_MODEL, help="a folder, or a name on the Hugging Face Hub"
    )
    parser.add_argument("--bits", type=int, choices=[4, 8, 16, 32], help="for each weight; by default, as it is stored")
    parser.add_argument("--out", type=Path, default="adapters.safetensors", help="the file to write the adapters to")
    parser.add_argument("--rank", type=positive, default=8, help="of each adapter")
    parser.add_argument("--steps", type=positive, default=50, help="updates of the adapters")
    parser.add_argument("--batch-size", type=positive, default=2, help="sequences in a step")
    parser.add_argument("--context", type=positive, default=128, help="tokens in a sequence")
    parser.add_argument("--learning-rate", type=bounded(float, 0), default=2e-3, help="at its peak")
    parser.add_argument("--save-every", type=positive, default=25, help="steps between writes of the adapters")
    parser.add_argument("--seed", type=int, default=0, help="for the adapters and the order of the batches")
    parser.add_device()
    options = parser.parse_args(arguments)

    with short_errors():
        text = read_text(options.text, options.encoding)
        if not options.out.parent.is_dir():  # a bad path should fail before the work, not after it
            raise FileNotFoundError(f"there is no folder {options.out.parent} to write {options.out.name} in")
        model = llama_files.load_model(options.model, options.bits)
        if options.context > model.config.context:
            raise ValueError(f"--context is {options.context}, and the model takes at most {model.config.context}")
        nb.manual_seed(options.seed)
        llama_files.add_adapters(model, options.rank)
        plan = Plan(options.steps, options.batch_size, options.context, options.learning_rate, held_out_batches=4)
        trainer = Trainer(model.to(options.device), hub.read_tokenizer(options.model).encode(text).ids, plan)

    print(f"held-out loss before: {trainer.evaluate():.3f}")
    with short_errors():
        for done in trainer.train():
            if done % options.save_every == 0 or done == options.steps:
                nb.save(llama_files.adapters_of(model), options.out)
    print(f"held-out loss after: {trainer.evaluate():.3f}")
    print(f"wrote {options.out}, for `chat.py --adapters {options.out}`")


if __name__ == "__main__":
    main()
