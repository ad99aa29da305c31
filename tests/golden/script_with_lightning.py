"""As `script_with_torch.py`, under Lightning's trainer."""

import os

import lightning
import torch
from torch.utils.data import DataLoader

import achar


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(2)), []

    def training_step(self, batch):
        print("step")
        self.seen.append(batch.tolist())
        return (self.weight * (batch + torch.randint(3, (2,)))).sum()

    def on_train_batch_end(self, *args):
        if self.global_step == 7 and "STOP" in os.environ:
            self.trainer.save_checkpoint("saved.ckpt")
            os._exit(0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1, momentum=1)


torch.manual_seed(0)
model, callbacks = Model(), [achar.integrations.lightning.ExactResume()]
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=callbacks, **quiet)
loader = DataLoader(range(10), 2, shuffle=True)
trainer.fit(model, loader, ckpt_path="saved.ckpt" if os.path.exists("saved.ckpt") else None)
print(model.weight.tolist(), model.seen)
