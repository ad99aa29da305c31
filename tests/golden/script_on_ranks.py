"""As `script_with_torch.py`, on two ranks, with a replicated model and a sharded one."""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import achar


def ones():
    model = torch.nn.Linear(2, 3, bias=False)
    torch.nn.init.ones_(model.weight)
    return model


def train(rank, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{meeting}/file", rank=rank, world_size=2)
    replicated = torch.nn.parallel.DistributedDataParallel(ones())
    sharded = fully_shard(ones(), mesh=init_device_mesh("cpu", (2,)))
    optimizers = [torch.optim.SGD(each.parameters(), 1, 1) for each in (replicated, sharded)]
    torch.manual_seed(rank)

    run = achar.Run("saved", every_steps=3, background=False)
    for step in run.loop(range(6)):
        batch = 2 * torch.randint(5, (2,)).float()
        (replicated(batch).sum() + sharded(batch).sum()).backward()
        for optimizer in optimizers if step % 2 else ():
            optimizer.step()
            optimizer.zero_grad()
        if step == 3 and "STOP" in os.environ:
            dist.barrier()
            os._exit(0)
    weights = replicated.module.weight.tolist(), sharded.weight.full_tensor().tolist()
    if not rank:
        print(*weights)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, (folder,), 2)
