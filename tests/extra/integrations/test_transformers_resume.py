"""`transformers.Trainer`, killed and started again."""

import shutil

import pytest
import scripts
from scripts import torch_starter
from trainers import TrainerScript

SCRIPT = """
import glob, os, torch, transformers
from tools import digest, fork_ranks, noise

class Tick(transformers.TrainerCallback):
    def on_step_begin(self, *args, **kwargs):
        tick()

def collate(rows):
    tokens = torch.stack(rows)
    is_masked = torch.rand(tokens.shape) < noise() / 6
    return {"input_ids": tokens.masked_fill(is_masked, 0), "labels": tokens}

transformers.set_seed(6)
config = transformers.GPT2Config(
    n_layer=1, n_embd=16, n_head=2, vocab_size=50, n_positions=32, bos_token_id=0, eos_token_id=0
)
model, rows = transformers.GPT2LMHeadModel(config), list(torch.randint(50, (18, 8)))
Trainer, callbacks, options = transformers.Trainer, [Tick()], {}
settings = dict(
    num_train_epochs=3, per_device_train_batch_size=3, gradient_accumulation_steps=2, save_steps=2,
    logging_steps=3, learning_rate=0.01, report_to="none", use_cpu=True, disable_tqdm=True,
    remove_unused_columns=False, dataloader_pin_memory=False,
)
held_out, resume = rows[:4], bool(glob.glob("out/checkpoint-*"))
# changes
arguments = transformers.TrainingArguments("out", **settings)
trainer = Trainer(model, arguments, collate, rows, held_out, callbacks=callbacks)
trainer.remove_callback(transformers.PrinterCallback)
if hasattr(achar, "integrations"):
    achar.integrations.transformers.enable(trainer, **options)
loss = trainer.train(resume_from_checkpoint=resume).training_loss
losses = [each.get("loss", each.get("eval_loss")) for each in trainer.state.log_history]
print(digest(model), loss, list(filter(None, losses)), trainer.state.best_model_checkpoint, noise())
"""
LORA = """
import peft
model = peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=0.2, fan_in_fan_out=True))
"""
# The changes to the script, and the tick at which each start is killed.
CASES = {
    "validation": ("settings.update(eval_strategy='steps', eval_steps=2, eval_on_start=True)", 3),
    "a short last step": ("settings.update(gradient_accumulation_steps=4, save_steps=1)", 2),
    "workers": ("settings.update(dataloader_num_workers=2, save_total_limit=1)", 3),
    "persistent workers": (
        """
        settings.update(dataloader_num_workers=2, dataloader_persistent_workers=True)
        settings.update(eval_strategy="epoch")
        """,
        3,
    ),
    "epochs and the best model": (
        """
        settings.update(save_strategy="epoch", eval_strategy="epoch", save_total_limit=1)
        settings.update(load_best_model_at_end=True, learning_rate=0.3, num_train_epochs=6)
        callbacks.append(transformers.EarlyStoppingCallback(2))
        """,
        4,
    ),
    "a stream": (
        """
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return (torch.randint(50, (8,)) for _ in range(14))
        rows = Stream()
        settings.update(max_steps=8)
        """,
        3,
    ),
    "the user's state": (
        """
        scale = 1.0
        class Anneal(transformers.TrainerCallback):
            def on_epoch_begin(self, *args, **kwargs):
                model.transformer.drop.p *= noise() / 2
            def on_save(self, args, state, *rest, **kwargs):
                global scale
                scale += noise()
                with open(f"out/checkpoint-{state.global_step}/config.json", "a") as file:
                    file.write(" ")
        class Trainer(Trainer):
            calls = 0
            def compute_loss(self, *args, **kwargs):
                self.calls += 1
                return super().compute_loss(*args, **kwargs) * scale / self.calls
        callbacks.append(Anneal())
        """,
        3,
    ),
    "hidden states": (
        """
        class Trainer(Trainer):
            def compute_loss(self, model, inputs, **kwargs):
                output = model(**inputs, output_hidden_states=True)
                return output.loss + output.hidden_states[0].square().mean()
        """,
        3,
    ),
    "lora in mixed precision": (LORA + "settings.update(bf16=True)", 5),
    "a seeded collator over a stream from datasets": (
        """
        import datasets, tokenizers
        words = tokenizers.models.WordLevel({str(at): at for at in range(50)}, unk_token="1")
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", mask_token="2"
        )
        collate = transformers.DataCollatorForLanguageModeling(tokenizer, seed=3)
        rows = datasets.Dataset.from_dict({"input_ids": torch.stack(rows).tolist()})
        rows = rows.to_iterable_dataset(2).shuffle(seed=1, buffer_size=4)
        settings.update(max_steps=7)
        """,
        3,
    ),
    "three ranks": (
        """
        fork_ranks(3)
        settings.update(ddp_backend="gloo", per_device_train_batch_size=1, num_train_epochs=3)
        settings.update(eval_strategy="epoch", dataloader_num_workers=1, save_steps=4)
        """,
        5,
    ),
}


@pytest.fixture(scope="module")
def start():
    yield from torch_starter(
        "import datasets, peft; from transformers import GPT2LMHeadModel, Trainer"
    )


@pytest.fixture
def script(tmp_path, start):
    return lambda changes="": TrainerScript(tmp_path, start, SCRIPT, changes)


@pytest.mark.parametrize("case", CASES)
def test_a_killed_run_ends_as_one_without_achar(script, case):
    changes, every = CASES[case]
    script(changes).check(every)


def test_strings_may_hash_otherwise_after_a_restart(tmp_path):
    changes = """
        from transformers import default_data_collator as collate
        rows = [{"input_ids": row, "labels": row, "source": "made up"} for row in rows]
        settings.update(remove_unused_columns=True)
        """
    run = TrainerScript(tmp_path, scripts.start, SCRIPT, changes)
    run.kill(4, env={"PYTHONHASHSEED": "1"})
    assert run.finish(env={"PYTHONHASHSEED": "2"}) == run.without_achar()


def test_a_finished_run_stays_so_and_a_longer_one_goes_on(script):
    run = script(
        "settings.update(max_steps=4, save_strategy='epoch', lr_scheduler_type='constant')"
    )
    expected = run.without_achar()
    assert run.finish() == expected
    assert run.finish() == expected and run.ticks == 0
    run.edit("max_steps=4", "max_steps=7")
    assert run.finish().split()[0] == run.without_achar().split()[0]


@pytest.mark.parametrize("changes", ["", LORA], ids=["whole", "lora"])
def test_the_library_reads_the_checkpoints_and_weights_are_stored_once(script, tmp_path, changes):
    run = script(f"import copy\nbase = copy.deepcopy(model)\n{changes}")
    run.edit("vocab_size=50", "vocab_size=20_000")
    run.edit(
        "print(digest(model),",
        """
if hasattr(model, "peft_config"):
    loaded = peft.PeftModel.from_pretrained(base, "out/checkpoint-9")
else:
    loaded = transformers.GPT2LMHeadModel.from_pretrained("out/checkpoint-9")
print(digest(loaded) == digest(model),""",
    )
    assert run.finish().startswith("True")
    assert (tmp_path / "out/checkpoint-9/achar_state_0.npz").stat().st_size < 200_000


def test_a_kill_during_a_save_leaves_no_part_of_it(script, tmp_path):
    run = script("""
        class Trainer(Trainer):
            def _save_rng_state(self, folder):
                tick()
                super()._save_rng_state(folder)
    """)
    expected = run.without_achar()
    run.kill(6)
    assert [each.name for each in (tmp_path / "out").glob("checkpoint-*")] == ["checkpoint-2"]
    assert run.finish() == expected


def test_a_damaged_checkpoint_is_passed_over_unless_it_was_named(script, tmp_path):
    run = script()
    expected = run.without_achar()
    run.kill(7)
    weights = tmp_path / "out/checkpoint-6/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    (tmp_path / "out/checkpoint-4/achar_state_0.npz").unlink()
    named = script("resume = 'out/checkpoint-6'")
    assert "checkpoint-6 is damaged: model.safetensors has changed" in named.fail()
    assert run.may_warn().finish() == expected and run.ticks == 7
    assert run.stderr.count("passing over") == 2


def test_a_checkpoint_without_achars_state_is_refused(script, tmp_path):
    run = script()
    run.without_achar()
    shutil.copytree(tmp_path / "plain-0/out/checkpoint-4", tmp_path / "out/checkpoint-4")
    assert "written without achar" in run.fail()
    lenient = script("options['strict'] = False").may_warn()
    lenient.kill(3)
    assert "cannot be exact" in lenient.stderr
    run.finish()
    assert run.ticks == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("del Trainer._run_epoch", "Trainer._run_epoch is gone"),
        ("settings['save_only_model'] = True", "save_only_model cannot be resumed exactly"),
        ("left = (row for row in rows); tick = lambda: next(left)", "exclude=['left']"),
    ],
    ids=["a hook is gone", "an argument", "a generator"],
)
def test_what_cannot_be_exact_is_refused_by_the_first_step(script, changes, message):
    run = script(changes)
    assert message in run.fail() and run.ticks <= 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("rows[0] = rows[0] + 1", "is different"),
        ("settings['gradient_accumulation_steps'] = 1", "gradient_accumulation_steps"),
        ("settings['per_device_train_batch_size'] = 2", "batch_size"),
    ],
    ids=["data", "accumulation", "batch size"],
)
def test_another_set_up_is_refused(script, changes, message):
    script().kill(3)
    assert message in script(changes).fail()
