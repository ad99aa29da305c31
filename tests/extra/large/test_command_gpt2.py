"""gpt2, converted by the command and loaded by transformers, still generates the same text."""

import shutil

import pytest
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"


def generate(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer("A jar of pickles", return_tensors="pt")
    return tokenizer.decode(model.generate(**prompt, max_new_tokens=12, do_sample=False)[0])


@pytest.fixture(scope="module")
def text():
    return generate(MODEL)


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_to_shards_and_back(command, tmp_path, text, name):
    weights = hf_hub_download(MODEL, "model.safetensors")
    shards, whole = tmp_path / "shards", tmp_path / "whole"
    for folder in (shards, whole):
        folder.mkdir()
        shutil.copy(hf_hub_download(MODEL, "config.json"), folder)

    assert command("convert", weights, shards / name, "--shard-size", "200MB").returncode == 0
    assert len(list(shards.glob("*-of-*"))) > 2
    assert generate(shards) == text
    assert command("convert", shards, whole / name).returncode == 0
    assert generate(whole) == text
    assert command("diff", weights, whole).returncode == 0
    for folder in (shards, whole):
        shutil.rmtree(folder)
