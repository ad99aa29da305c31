"""As `script_with_torch.py`, under the trainer of transformers."""

import os

import torch
import transformers

import achar


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(2)), []

    def forward(self, batch):
        print("step")
        self.seen.append(batch.tolist())
        if len(self.seen) == 8 and "STOP" in os.environ:
            os._exit(0)
        return {"loss": (self.weight * (batch + torch.randint(3, (2,)))).sum()}


arguments = transformers.TrainingArguments(
    "saved",
    per_device_train_batch_size=2,
    optim="sgd",
    learning_rate=1,
    lr_scheduler_type="constant",
    max_grad_norm=0,
    save_steps=7,
    use_cpu=True,
    disable_tqdm=True,
    report_to="none",
)
model, rows = Model(), [{"batch": index} for index in range(10)]
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
trainer.remove_callback(transformers.PrinterCallback)
achar.integrations.transformers.enable(trainer)
trainer.train(resume_from_checkpoint=os.path.exists("saved/checkpoint-7"))
print(model.weight.tolist(), model.seen)
