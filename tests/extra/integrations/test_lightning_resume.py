"""Lightning's trainer, killed and started again."""

import shutil
import signal

import pytest
from scripts import torch_starter
from trainers import TrainerScript

SCRIPT = """
import glob, os, torch
import lightning.pytorch as pl
from torch.utils.data import DataLoader
from tools import digest, fork_ranks, noise

class Noisy(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return torch.full((4,), index / self.size) + torch.randn(4) * noise()

class Model(pl.LightningModule):
    def __init__(self, width=8):
        super().__init__()
        layers = torch.nn.BatchNorm1d(width), torch.nn.Dropout(), torch.nn.Linear(width, 1)
        self.net = torch.nn.Sequential(torch.nn.Linear(4, width), *layers)
        self.seen = []
    def training_step(self, batch):
        tick()
        loss = self.net(batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        return loss
    def validation_step(self, batch):
        self.log("held_out", self.net(batch).square().mean(), sync_dist=True)
    def on_train_epoch_end(self):
        self.seen.append({name: x.item() for name, x in self.trainer.callback_metrics.items()})
    def train_dataloader(self):
        return DataLoader(Noisy(10), 2, shuffle=True, **loading)
    def val_dataloader(self):
        return DataLoader(Noisy(4), 2, **loading)
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.01)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        decay = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
        return [optimizer], [decay, {"scheduler": plateau, "monitor": "loss_epoch"}]

pl.seed_everything(7, verbose=False)
loading, callbacks, options, resume = {}, [], {}, "last"
saving = dict(every_n_train_steps=2, save_last=True)
settings = dict(max_epochs=3, accelerator="cpu", logger=False, enable_progress_bar=False)
settings["enable_model_summary"] = False
# changes
model = Model()
callbacks.append(pl.callbacks.ModelCheckpoint("out", "{step}", **saving))
if hasattr(achar, "integrations"):
    callbacks.append(achar.integrations.lightning.ExactResume(**options))
trainer = pl.Trainer(callbacks=callbacks, **settings)
trainer.fit(model, ckpt_path=resume)
print(digest(model), trainer.global_step, model.seen, noise())
"""
# The changes to the script, and the tick at which each start is killed.
CASES = {
    "every step": ("saving['every_n_train_steps'] = 1; settings['max_epochs'] = 2", 2),
    "epochs": ("del saving['every_n_train_steps']; settings['limit_val_batches'] = 0", 7),
    "accumulation and validation": (
        """
        settings.update(accumulate_grad_batches=2, val_check_interval=3)
        saving = dict(monitor="held_out", save_top_k=-1, save_last=True)
        """,
        7,
    ),
    "workers": ("loading = dict(num_workers=2); saving['every_n_train_steps'] = 4", 5),
    "persistent workers": (
        "loading = dict(num_workers=2, persistent_workers=True); saving['every_n_train_steps'] = 4",
        5,
    ),
    "a plain tensor over a weight's memory": (
        """
        class Model(Model):
            def __init__(self):
                super().__init__()
                torch.nn.utils.spectral_norm(self.net[0])
        """,
        4,
    ),
    "reloaded loaders": (
        """
        settings.update(reload_dataloaders_every_n_epochs=1)
        saving["every_n_train_steps"] = 3
        class Model(Model):
            def train_dataloader(self):
                self.rows = torch.randn(8 + 2 * self.current_epoch, 4)
                return DataLoader(self.rows, 2, shuffle=True)
        """,
        4,
    ),
    "the user's state": (
        """
        class Average(pl.Callback):
            def on_train_start(self, trainer, model):
                self.mean = model.net[0].weight.detach().clone()
            def on_train_batch_end(self, trainer, model, outputs, batch, index):
                self.mean.lerp_(model.net[0].weight.detach(), 0.1)
                model.net[2].p = noise() / 4
            def on_train_end(self, trainer, model):
                model.net[0].weight.data.copy_(self.mean)
        callbacks += [Average(), pl.callbacks.EarlyStopping("held_out", min_delta=9, patience=2)]
        settings["max_epochs"], saving["every_n_train_steps"] = 9, 3
        """,
        4,
    ),
    "a data module and metrics": (
        """
        import functools, torchmetrics
        class Data(pl.LightningDataModule):
            def setup(self, stage):
                self.parts = torch.utils.data.random_split(Noisy(14), [10, 4])
            def train_dataloader(self):
                return DataLoader(self.parts[0], 2, shuffle=True)
            def val_dataloader(self):
                return DataLoader(self.parts[1], 2)
        class Model(Model):
            def setup(self, stage):
                self.mean = torchmetrics.MeanMetric()
            def on_train_batch_end(self, *arguments):
                self.mean(self.net[0].weight.grad.sum())
                self.log("mean", self.mean, on_step=False, on_epoch=True)
        pl.Trainer.fit = functools.partialmethod(pl.Trainer.fit, datamodule=Data())
        """,
        7,
    ),
    "kills during saves": (
        """
        import sys
        def writing(event, arguments):
            if event == "os.mkdir" and str(arguments[0]).endswith("/out"):
                tick()
        sys.addaudithook(writing)
        """,
        12,
    ),
    "the other name": ("", 7),
    "two ranks": (
        """
        fork_ranks(2)
        settings.update(strategy="ddp", devices=2, accumulate_grad_batches=2)
        saving["every_n_train_steps"] = 3
        Model.train_dataloader = lambda _: DataLoader(Noisy(16), 2, shuffle=True, num_workers=1)
        """,
        8,
    ),
}


@pytest.fixture(scope="module")
def start():
    yield from torch_starter("import lightning.pytorch.cli, pytorch_lightning")


@pytest.fixture
def script(tmp_path, start):
    return lambda changes="": TrainerScript(tmp_path, start, SCRIPT, changes)


@pytest.mark.parametrize("case", CASES)
def test_a_killed_run_ends_as_one_without_achar(script, case):
    changes, every = CASES[case]
    run = script(changes)
    if case == "the other name":
        run.edit("lightning.pytorch", "pytorch_lightning")
    run.check(every)


def test_a_finished_run_stays_so_and_a_longer_one_goes_on(script):
    run = script("settings['max_steps'] = 8")
    expected = run.without_achar()
    assert run.finish() == expected
    assert run.finish() == expected and run.ticks == 0
    run.edit("= 8", "= 12")
    assert run.finish() == run.without_achar()


def test_a_checkpoint_made_on_sigterm_is_exact(script):
    run = script("saving = dict(save_on_exception=True, save_last=True, every_n_epochs=0)")
    expected = run.without_achar()
    run.launch(kill_at=7, by=signal.SIGTERM)
    assert run.finish() == expected and run.ticks == 8


def test_the_library_reads_the_checkpoints_and_weights_are_stored_once(script):
    run = script("Model.__init__.__defaults__ = (50_000,); saving['every_n_train_steps'] = 15")
    run.edit(
        "print(digest(model),",
        "added = sum(map(len, torch.load('out/last.ckpt', weights_only=True)['achar']))\n"
        "loaded = Model.load_from_checkpoint('out/last.ckpt')\n"
        "print(digest(loaded) == digest(model), added < 100_000,",
    )
    assert run.finish().startswith("True True")


def test_the_command_line_takes_the_callback_and_resumes(script):
    run = script("""
        import sys
        from lightning.pytorch.cli import LightningCLI
        sys.argv += ["fit", "--seed_everything=7"]
        sys.argv += [f"--ckpt_path={path}" for path in glob.glob("out/last.ckpt")]
        if hasattr(achar, "integrations"):
            sys.argv += ["--trainer.callbacks+=achar.integrations.lightning.ExactResume"]
        settings["callbacks"] = [pl.callbacks.ModelCheckpoint("out", **saving)]
        model = LightningCLI(Model, trainer_defaults=settings, save_config_callback=None).model
        print(digest(model), model.seen, flush=True)
        os._exit(0)
    """)
    run.check(7)


def test_a_damaged_checkpoint_is_passed_over_unless_it_was_named(script, tmp_path):
    run = script("saving['save_top_k'] = -1")
    expected = run.without_achar()
    run.kill(7)
    for path in (tmp_path / "out/last.ckpt", tmp_path / "out/step=6.ckpt"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)
    assert "step=6.ckpt is damaged" in script("resume = 'out/step=6.ckpt'").fail()
    run.may_warn().kill(5)
    assert run.stderr.count("passing over") == 2
    assert run.finish() == expected and run.ticks == 7


def test_a_checkpoint_without_achars_state_is_refused(script, tmp_path):
    run = script()
    run.edit("max_epochs=3", "max_epochs=1")
    run.without_achar()
    shutil.copytree(tmp_path / "plain-0/out", tmp_path / "out")
    assert "written without achar" in script().fail()
    lenient = script("options['strict'] = False").may_warn()
    lenient.kill(5)
    assert "cannot be exact" in lenient.stderr
    script().finish()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("del pl.loops._FitLoop.on_advance_end", "fit_loop.on_advance_end is gone"),
        ("loading = dict(num_workers=2, in_order=False)", "in_order=False"),
        ("settings['val_check_interval'] = '00:00:01:00'", "val_check_interval"),
        ("import os; os.environ['ACHAR_TRIAL'] = '[]'", "tests only a Run"),
        (
            "callbacks.append(pl.callbacks.StochasticWeightAveraging(0.1))",
            "StochasticWeightAveraging",
        ),
    ],
    ids=["a hook is gone", "a loader", "a clock", "achar check", "a callback"],
)
def test_what_cannot_be_exact_is_refused_by_the_first_step(script, changes, message):
    run = script(changes)
    assert message in run.fail() and run.ticks <= 1


def test_a_checkpoint_from_inside_a_step_is_refused(script):
    run = script(
        "Model.on_after_backward = lambda self: self.trainer.save_checkpoint('out/last.ckpt')"
    )
    run.kill(2)
    assert "saved inside a step" in run.fail()
