"""Real models go from a script, a checkpoint or a run to a folder that `from_pretrained` opens."""

import json
import logging
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import achar

IDS = torch.tensor([[5, 17, 42, 1]])
SMALL = {"num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
TINY = {
    "GPT2LMHeadModel": {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0, **SMALL},
    "BertForMaskedLM": {"vocab_size": 50, "intermediate_size": 8, **SMALL},
    "LlamaForCausalLM": {"vocab_size": 50, "intermediate_size": 8, **SMALL},
    "MixtralForCausalLM": {
        "vocab_size": 50,
        "intermediate_size": 8,
        "num_key_value_heads": 2,
        **SMALL,
    },
}


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    shutil.rmtree(tmp_path)


def tiny(name="GPT2LMHeadModel", **changes):
    cls = getattr(transformers, name)
    return cls(cls.config_class(**TINY[name], **changes)).eval()


def opened(cls, folder):
    """Loads the folder, and requires transformers to have nothing to say about it."""
    said = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = said.append
    transformers.logging.add_handler(handler)
    try:
        model, report = cls.from_pretrained(folder, output_loading_info=True)
    finally:
        transformers.logging.remove_handler(handler)
    assert not said and not any(report.values())
    return model


def assert_same(model, folder, **inputs):
    assert torch.equal(
        opened(type(model), folder)(IDS, **inputs).logits, model(IDS, **inputs).logits
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def train(model, folder, *callers_variables, **options):
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer)
    # Otherwise it would cover the globals of the other test modules.
    run = achar.Run(
        folder,
        every_steps=1,
        include=["model", "optimizer", "scheduler", *callers_variables],
        **options,
    )
    for _ in run.loop(range(2)):
        model(IDS, labels=IDS).loss.backward()
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()


@pytest.fixture
def convert(command):
    def run(*arguments):
        done = command("convert", "--json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_t5_small_from_a_run_in_one_command(convert):
    model = transformers.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small")
    model.requires_grad_(False).decoder.block[-1].layer[0].requires_grad_(True)
    train(model, "runs/t5", incremental=True)
    convert("runs/t5", "out/")
    model.save_pretrained("theirs")
    assert contents("out") == contents("theirs")
    assert_same(model.requires_grad_(True), "out", labels=IDS)


@pytest.mark.parametrize("name", TINY)
def test_export_writes_what_save_pretrained_does(name):
    model = tiny(name)
    before = model.config.to_dict()
    achar.export(torch.nn.DataParallel(torch.compile(model, backend="eager")), "ours/")
    assert model.config.to_dict() == before
    model.save_pretrained("theirs")
    assert contents("ours") == contents("theirs")


@pytest.mark.parametrize("name", TINY)
def test_a_run_of_a_wrapped_model(name, convert):
    model = tiny(name)
    train(torch.nn.DataParallel(model), "run")
    Path("run/config.json").write_text('{"learning_rate": 0.1}')
    convert("run", "out/")
    assert_same(model, "out")


@pytest.mark.parametrize("save", [achar.save, torch.save])
@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize("name", ["BertForMaskedLM", "GPT2LMHeadModel"])
def test_a_checkpoint_beside_its_configuration(convert, save, is_whole, name):
    model = tiny(name)
    optimizer = torch.optim.Adam(model.parameters())
    model(IDS, labels=IDS).loss.backward()
    optimizer.step()
    state = {"net": model, "optimizer": optimizer}
    state = state if is_whole else {key: each.state_dict() for key, each in state.items()}
    model.save_pretrained("run")
    expected = contents("run")
    Path("run/model.safetensors").unlink()
    save({**state, "generators": {"cpu": torch.get_rng_state()}, "step": 1}, "run/last.pt")
    convert("run/last.pt", "out/")
    assert contents("out") == expected


def test_the_configuration_follows_the_type(convert):
    model = tiny()
    achar.export(model, "whole/")
    achar.export(model, "ours/", dtype=torch.bfloat16, shard_size="10KB", metadata={"a": "b"})
    convert("whole", "converted/", "--dtype", "bf16", "--shard-size", "10KB", "--metadata", "a=b")
    assert contents("ours") == contents("converted") and len(contents("ours")) > 4
    assert opened(type(model), "ours").dtype == torch.bfloat16
    assert_same(model.bfloat16(), "ours")


def test_a_tie_that_the_configuration_lacks_keeps_both_names(convert):
    model = tiny(tie_word_embeddings=False)
    model.lm_head.weight = model.transformer.wte.weight
    model.transformer.ln_f = model.transformer.h[0].ln_1
    achar.export(model, "ours/")
    model.config.save_pretrained("run")
    achar.save(model.state_dict(), "run/last.npz")
    convert("run/last.npz", "converted/")
    for folder in "ours", "converted":
        assert load_file(f"{folder}/model.safetensors").keys() == model.state_dict().keys()
        assert_same(model, folder)


def test_a_backbone_is_chosen_by_its_prefix(command, convert):
    class Tuner(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = tiny(), torch.nn.Linear(2, 2)

        def forward(self, ids, labels):
            return self.backbone(ids, labels=labels)

    tuner = Tuner()
    train(tuner, "run", "tuner")
    assert "--strip-prefix 'tuner.backbone.'" in convert("run", "whole/")["notes"][-1]
    for prefix in "tuner.backbone", "backbone.":
        convert("run", "out/", "--strip-prefix", prefix, "--force")
        assert_same(tuner.backbone, "out")
    done = command("convert", "run", "out/", "--force")
    assert done.returncode == 2 and "such as 'tuner.backbone.'" in done.stderr


def test_an_average_is_offered_by_the_model_within(command, convert):
    model = tiny()
    average = torch.optim.swa_utils.AveragedModel(model)
    train(model, "run", "average")
    assert "'average.module.'" in command("convert", "run", "out/").stderr
    convert("run", "out/", "--strip-prefix", "average.module.")
    assert_same(average.module, "out")


def test_a_copy_of_the_state_dict_gets_the_models_configuration(convert):
    model = tiny()
    model.save_pretrained("theirs")
    for step in achar.Run("run", include=["model", "best"]).loop(range(2)):
        if step == 0:
            best = {name: each.clone() for name, each in model.state_dict().items()}  # noqa: F841
        model.lm_head.weight.data += 1
    convert("run", "out/", "--strip-prefix", "best")
    assert contents("out") == contents("theirs")


def test_the_record_wins_over_an_older_configuration(convert):
    model = tiny()
    model.config.save_pretrained("run")
    model.resize_token_embeddings(60, mean_resizing=False)
    train(model, "run")
    convert("run", "out/")
    assert_same(model, "out")


@pytest.mark.parametrize("name", ["BertForMaskedLM", "GPT2LMHeadModel", "LlamaForCausalLM"])
def test_a_tie_that_was_stored_twice_is_written_once(convert, name):
    model = tiny(name, tie_word_embeddings=True)
    model.save_pretrained("theirs")
    achar.export(model, "theirs/twice.safetensors")
    convert("theirs/twice.safetensors", "out/")
    Path("theirs/twice.safetensors").unlink()
    assert contents("out") == contents("theirs")


def test_a_credential_in_the_configuration_is_not_stored(command):
    token = "hf_" + "made" * 9
    train(tiny(hub_token=token), "run")
    assert not any(token.encode() in path.read_bytes() for path in Path("run").glob("*.npz"))
    assert "holds a credential" in command("convert", "run", "out/").stderr


def test_peft(command, convert):
    tiny("LlamaForCausalLM").save_pretrained("base")
    base = transformers.LlamaForCausalLM.from_pretrained("base")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM"))
    train(model, "run")
    done = command("convert", "run", "out/")
    assert done.returncode == 2 and "pass the model to achar.export" in done.stderr
    with pytest.raises(achar.SaveError, match="PEFT's layers"):
        achar.export(base, "out/")
    assert not Path("out").exists()

    achar.export(model, "adapter/")
    convert("adapter", "copy/")
    assert contents("copy") == contents("adapter")
    again = peft.PeftModel.from_pretrained(opened(type(base), "base"), "copy")
    assert torch.equal(again(IDS).logits, model(IDS).logits)

    merged = model.merge_and_unload()
    with pytest.raises(achar.SaveError, match="would load that adapter"):
        achar.export(merged, "adapter/")
    achar.export(merged, "merged/")
    assert_same(merged, "merged")
