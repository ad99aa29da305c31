"""Fine-tunes distilgpt2 with LoRA. Kill it and start it again: it prints the same losses.

pip install . torch transformers peft
python examples/distilgpt2/finetune.py FOLDER
"""

import pydoc_data.topics
import sys

import torch
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import achar

MODEL = "distilbert/distilgpt2"
LENGTH, ROWS, BATCH, EPOCHS = 32, 24, 4, 2

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokens = tokenizer(pydoc_data.topics.topics["compound"], verbose=False).input_ids
loader = DataLoader(torch.tensor(tokens).unfold(0, LENGTH, LENGTH)[:ROWS], BATCH, shuffle=True)

adapter = LoraConfig(r=4, lora_dropout=0.1, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), adapter).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step)
losses = []

run = achar.Run(sys.argv[1], every_steps=4)
for epoch in run.loop(range(EPOCHS)):
    for batch in run.loop(loader):
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        print(f"epoch {epoch}  step {len(losses)}  loss {losses[-1]:.6f}", flush=True)

print("losses:", losses)
