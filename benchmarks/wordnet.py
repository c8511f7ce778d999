"""Embed WordNet as three views of real text: python benchmarks/wordnet.py FOLDER OUT.npz.

FOLDER has WordNet 3.0's data files (Princeton University), as Debian's wordnet-base puts them in
/usr/share/wordnet. A sample is a sense. Its views are its definition, its words, and an example if
it has one. Its class is the file that WordNet's lexicographers put it in. This needs onnxruntime,
tokenizers 1.0 and huggingface_hub.
"""

import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

_MODEL = "Xenova/all-MiniLM-L6-v2"
_WIDTH = 384
_BATCH = 64


def senses(folder):
    """Yield each sense's definition, words, first example or "", and class."""
    for part in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part}").read_text().splitlines():
            if line.startswith(" "):  # the licence
                continue
            head, gloss = line.split(" | ", 1)
            _, file, _, count, *rest = head.split()
            words = [re.sub(r"\(\w+\)$", "", word) for word in rest[: 2 * int(count, 16) : 2]]
            definition, example, *_ = *gloss.split('"'), ""
            yield definition.strip("; "), ", ".join(words).replace("_", " "), example, int(file)


def embed(texts):
    """Return the mean of each text's token vectors at length 1, or NaN for no text."""
    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = hf_hub_download(_MODEL, "onnx/model_quantized.onnx")
    session = onnxruntime.InferenceSession(weights, options)
    tokens = [encode(text).ids if text else [] for text in texts]
    lengths = np.array(list(map(len, tokens)))
    vectors = np.full((len(texts), _WIDTH), np.nan, np.float16)
    # Texts of one length need no padding.
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        for some in np.split(rows, range(_BATCH, len(rows), _BATCH)):
            ids = np.array([tokens[row] for row in some])
            ones = np.ones_like(ids)
            inputs = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
            means = session.run(None, inputs)[0].mean(axis=1)
            vectors[some] = means / np.linalg.norm(means, axis=1, keepdims=True)
    return vectors


if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    *texts, classes = zip(*senses(folder), strict=True)
    np.savez(out, **{f"X{v}": embed(each) for v, each in enumerate(texts)}, y=classes)
