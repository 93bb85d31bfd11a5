"""Writes SmolLM2 as a GGUF file, and times it with llama.cpp's own benchmark.

llama-bench feeds random tokens, so the file has no vocabulary and no result is checked. Of a
prompt, it computes only the last token's logits.
"""

import json
import subprocess
from pathlib import Path

from huggingface_hub import hf_hub_download


def write_gguf(repository: str, file: Path, weights: str) -> None:
    """`weights` is the type of every matrix, such as F32 or Q4_0."""
    import gguf
    import safetensors.torch

    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    partial = file.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors"))
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[weights if tensor.ndim == 2 else "F32"]
        data = gguf.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(str(names.get_name(name, [".weight"])), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(file)


def phases_ms(program: Path, file: Path, threads: int, prompt: int, steps: int) -> list[float]:
    """The time of a prompt, and of all the steps after it."""

    def milliseconds(*flags: object) -> float:
        command = [program, "-m", file, "-t", threads, "-r", 1, "-o", "json", *flags]
        done = subprocess.run([*map(str, command)], capture_output=True, check=True)
        return float(json.loads(done.stdout)[0]["avg_ns"]) / 1e6

    return [milliseconds("-p", prompt, "-n", 0), milliseconds("-p", 0, "-n", steps, "-d", prompt)]
