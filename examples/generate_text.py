"""Generates text with SmolLM2-135M-Instruct. One .om file serves the prompt and every later token.

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    atc --model smollm2/model.onnx --output smollm2
    python generate_text.py smollm2.om "Why is the sky blue?" --check

With --check, it also generates with PyTorch, and fails unless the tokens are the same.
"""

import argparse
import sys
import time
from collections.abc import Iterator

import numpy as np
import transformers

import aoe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def generate(session: aoe.Session, prompt: list[int], most: int, end: int) -> Iterator[int]:
    """Yields the likeliest token, again and again."""
    cache = session.new_cache()
    names = {port.name for port in session.get_inputs()}
    new, total = prompt, len(prompt)
    for _ in range(most):
        feeds = {
            "input_ids": np.array([new]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(new), total)[None],
        }
        taken = {name: array for name, array in feeds.items() if name in names}
        (logits,) = session.run(["logits"], taken, cache=cache)
        new, total = [int(logits[0, -1].argmax())], total + 1
        yield new[0]
        if new[0] == end:
            return


def generate_with_pytorch(source: str, prompt: list[int], most: int) -> list[int]:
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokens: list[int] = model.generate(
        torch.tensor([prompt]), max_new_tokens=most, do_sample=False
    )[0].tolist()
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the .om file")
    parser.add_argument("question")
    parser.add_argument("--source", default=MODEL, help="the name or folder that was exported")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    parser.add_argument("--check", action="store_true", help="compare with PyTorch")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.source)
    chat = [{"role": "user", "content": arguments.question}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer(text)["input_ids"]
    session = aoe.Session(arguments.model)
    start = time.perf_counter()
    tokens = list(generate(session, prompt, arguments.tokens, tokenizer.eos_token_id))
    seconds = time.perf_counter() - start
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    print(f"{len(prompt)} tokens of prompt and {len(tokens)} new ones in {seconds:.2f} s")
    if arguments.check:
        if tokens != generate_with_pytorch(arguments.source, prompt, arguments.tokens):
            sys.exit("PyTorch's tokens differ.")
        print("PyTorch's tokens are the same.")


if __name__ == "__main__":
    main()
