#!/usr/bin/env python3
"""Cut a Llama-like model down to its first layers and its commonest tokens, so that it fits in the bundle.

The weights that remain are the real ones, bit for bit. A byte-level BPE numbers its tokens in the order of its merges,
so its first tokens are a whole tokenizer of their own.
"""

import argparse
import json
import re
import struct
from pathlib import Path


def cut_weights(source: Path, target: Path, layers: int, vocabulary: int) -> None:
    table, blocks, size = {}, [], 0
    with source.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        for name, tensor in json.loads(file.read(length)).items():
            layer = re.search(r"\.layers\.(\d+)\.", name)
            if name == "__metadata__" or (layer and int(layer[1]) >= layers):
                continue
            begin, end = tensor["data_offsets"]
            if name.endswith(("embed_tokens.weight", "lm_head.weight")):
                end = begin + (end - begin) // tensor["shape"][0] * vocabulary
                tensor["shape"][0] = vocabulary
            file.seek(8 + length + begin)
            blocks.append(file.read(end - begin))
            table[name] = tensor | {"data_offsets": [size, size + end - begin]}
            size += end - begin
    header = json.dumps(table).encode()
    header += b" " * (-len(header) % 8)
    target.write_bytes(struct.pack("<Q", len(header)) + header + b"".join(blocks))


def cut_tokenizer(source: Path, target: Path, vocabulary: int) -> None:
    tokenizer = json.loads(source.read_bytes())
    model = tokenizer["model"]
    model["vocab"] = {token: number for token, number in model["vocab"].items() if number < vocabulary}
    pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    model["merges"] = [pair for pair in pairs if all(token in model["vocab"] for token in (*pair, "".join(pair)))]
    tokenizer["added_tokens"] = [token for token in tokenizer["added_tokens"] if token["id"] < vocabulary]
    target.write_text(json.dumps(tokenizer))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a folder with one model.safetensors")
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--vocabulary", type=int, default=4096)
    args = parser.parse_args()
    args.output.mkdir(parents=True)
    cut_weights(args.model / "model.safetensors", args.output / "model.safetensors", args.layers, args.vocabulary)
    cut_tokenizer(args.model / "tokenizer.json", args.output / "tokenizer.json", args.vocabulary)
    config = json.loads((args.model / "config.json").read_bytes())
    config |= {"num_hidden_layers": args.layers, "vocab_size": args.vocabulary}
    (args.output / "config.json").write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    main()
