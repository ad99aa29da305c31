"""Real architectures of transformers, small and with random weights."""

import pytest
import torch
import transformers

import achar

SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 16}
CONFIGS = {
    "GPT2LMHeadModel": {**SIZES, "bos_token_id": 0, "eos_token_id": 0},
    "BertForMaskedLM": {**SIZES, "intermediate_size": 8},
    "T5ForConditionalGeneration": {**SIZES, "d_ff": 8, "d_kv": 4, "decoder_start_token_id": 0},
    "MixtralForCausalLM": {**SIZES, "intermediate_size": 8, "num_key_value_heads": 2},
}
TOKENS = torch.tensor([[5, 9, 3]])


def build(name):
    cls = getattr(transformers, name)
    return cls(cls.config_class(**CONFIGS[name]))


def step(model, optimizer):
    torch.manual_seed(0)
    output = model(TOKENS, labels=TOKENS, output_hidden_states=True)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return output.loss.item(), list(output)


@pytest.mark.parametrize("name", CONFIGS)
def test_training_resumes(restore, name):
    model = build(name)
    model.gradient_checkpointing_enable()
    run = (model, torch.optim.AdamW(model.parameters()))
    step(*run)
    loaded = restore(run)
    assert [step(*loaded) for _ in range(2)] == [step(*run) for _ in range(2)]


@pytest.mark.parametrize("name", CONFIGS)
def test_names_and_weights_alone(saved, names, name):
    model, other = build(name).eval(), build(name).eval()
    assert set(model.state_dict()) <= names(model)
    achar.load_into(other, saved({"model": model}))
    assert other(TOKENS, labels=TOKENS).loss == model(TOKENS, labels=TOKENS).loss


def test_weights_from_save_pretrained(tmp_path):
    model, other = build("GPT2LMHeadModel").eval(), build("GPT2LMHeadModel").eval()
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    achar.load_into(other, tmp_path / "model.safetensors.index.json")
    assert torch.equal(other(TOKENS).logits, model(TOKENS).logits)


def test_hidden_states_in_a_process_that_built_no_model(saved, tmp_path, run_script):
    model = build("BertForMaskedLM").eval()
    achar.save(model, tmp_path / "fresh.npz")
    states = model(TOKENS, output_hidden_states=True).hidden_states
    achar.save((model, TOKENS, states), tmp_path / "used.npz")
    run_script("""
        import achar, torch
        used, tokens, states = achar.load("used.npz", trust=True)
        for model in (used, achar.load("fresh.npz", trust=True)):
            output = model(tokens, output_hidden_states=True)
            torch.testing.assert_close(output.hidden_states, states)
    """)
