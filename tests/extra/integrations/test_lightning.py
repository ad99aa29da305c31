import pickle
from pathlib import Path

import lightning
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.cli import LightningCLI

import achar

pytestmark = pytest.mark.filterwarnings("ignore")


class Regression(lightning.LightningModule):
    def __init__(self, activation=None):
        super().__init__()
        self.save_hyperparameters({"width": 3}, logger=False)
        self.activation = activation
        self.head = torch.nn.Linear(3, 1)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["activation"] = self.activation

    def training_step(self, batch):
        return (self.head(batch) - batch.sum(1, keepdim=True)).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def fit(folder, epochs, *, seed=0, activation=None, plugin=None, callbacks=None, **options):
    torch.manual_seed(seed)
    model = Regression(activation)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        default_root_dir=folder,
        callbacks=callbacks,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        plugins=[plugin or achar.integrations.lightning.CheckpointIO()],
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.arange(24.0).view(8, 3), 2), **options)
    return model.head.weight.detach(), trainer.checkpoint_callback.best_model_path


def test_a_resumed_fit_ends_with_the_same_weights(tmp_path):
    expected, _ = fit(tmp_path / "straight", 4)
    halfway, path = fit(tmp_path / "cut", 2)
    assert len(list((tmp_path / "cut" / "checkpoints").iterdir())) == 1
    assert np.array_equal(np.load(path)["state_dict.head.weight"], halfway)
    resumed, _ = fit(tmp_path / "cut", 4, seed=1, ckpt_path=path)
    assert torch.equal(resumed, expected) and not torch.equal(halfway, expected)

    model = Regression()
    achar.load_into(
        model, tmp_path / "straight" / "checkpoints" / "epoch=3-step=16.ckpt", prefix="state_dict"
    )
    assert torch.equal(model.head.weight, expected)


def test_it_resumes_from_lightnings_own_format(tmp_path):
    expected, _ = fit(tmp_path / "straight", 2)
    _, path = fit(tmp_path / "cut", 1, plugin=lightning.pytorch.plugins.TorchCheckpointIO())
    assert torch.equal(fit(tmp_path / "cut", 2, seed=1, ckpt_path=path)[0], expected)


def test_the_older_package_takes_the_plugin():
    plugin = achar.integrations.lightning.CheckpointIO()
    trainer = pytorch_lightning.Trainer(accelerator="cpu", logger=False, plugins=[plugin])
    assert trainer.strategy.checkpoint_io is plugin


class Configured(Regression):
    def __init__(self, width: int = 0):
        super().__init__()
        self.width = width

    def train_dataloader(self):
        return torch.utils.data.DataLoader(torch.arange(24.0).view(8, 3), 2)


@pytest.mark.parametrize("writer", [None, lightning.pytorch.plugins.TorchCheckpointIO()])
def test_the_command_line_takes_hyperparameters_from_a_checkpoint(tmp_path, monkeypatch, writer):
    _, path = fit(tmp_path, 1, plugin=writer)
    settings = {"max_epochs": 2, "logger": False, "default_root_dir": str(tmp_path)}
    settings |= {"plugins": [{"class_path": "achar.integrations.lightning.CheckpointIO"}]}
    monkeypatch.setattr("sys.argv", ["train", "fit", "--ckpt_path", path])
    cli = LightningCLI(Configured, trainer_defaults=settings, save_config_callback=None)
    assert (cli.model.width, cli.trainer.global_step) == (3, 8)


def test_code_in_a_checkpoint_needs_trust(tmp_path):
    _, path = fit(tmp_path, 1, activation=lambda x: x + 1)
    with pytest.raises(achar.UntrustedError):
        fit(tmp_path, 1, ckpt_path=path)
    fit(tmp_path, 1, ckpt_path=path, weights_only=False)
    # Spawning strategies pickle their plug-ins.
    plugin = pickle.loads(pickle.dumps(achar.integrations.lightning.CheckpointIO(trust=True)))
    assert plugin.load_checkpoint(path)["activation"](1) == 2


def test_a_checkpoint_with_the_float_codec_is_verified_and_resumed(tmp_path):
    def coded_fit(folder, epochs, **options):
        plugin = achar.integrations.lightning.CheckpointIO(compress="floats")
        callbacks = [achar.integrations.lightning.ExactResume()]
        options |= {"activation": torch.zeros(1000)}  # It is large enough to be coded.
        return fit(tmp_path / folder, epochs, plugin=plugin, callbacks=callbacks, **options)

    expected, _ = coded_fit("straight", 2)
    _, path = coded_fit("cut", 1)
    data = bytearray(Path(path).read_bytes())
    data[data.index(b"activation.npy") + len("activation.npy")] ^= 1
    (damaged := tmp_path / "damaged.ckpt").write_bytes(data)
    with pytest.raises(achar.CorruptError, match="activation"):
        coded_fit("cut", 2, ckpt_path=damaged)
    assert torch.equal(coded_fit("cut", 2, ckpt_path=path)[0], expected)


def test_saving_last_leaves_the_step_that_it_linked_to(tmp_path):
    plugin = achar.integrations.lightning.CheckpointIO()
    best, last = tmp_path / "best.ckpt", tmp_path / "last.ckpt"
    plugin.save_checkpoint({"step": 1}, best)
    last.symlink_to(best.name)
    plugin.save_checkpoint({"step": 2}, last)
    assert [plugin.load_checkpoint(each)["step"] for each in (best, last)] == [1, 2]
