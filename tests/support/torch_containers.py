"""Writes a distributed checkpoint of many chunks from one process, with torch's own writer."""

import itertools
import warnings

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata, planner


class Cutting(dcp.DefaultSavePlanner):
    def __init__(self, shapes):
        super().__init__()
        self.shapes = shapes

    def create_local_plan(self):
        plan = super().create_local_plan()
        whole = [item for item in plan.items if item.index.fqn not in self.shapes]
        return planner.SavePlan([*whole, *self.chunks()], planner_data=plan.planner_data)

    def chunks(self):
        for name, shape in self.shapes.items():
            tensor = self.state_dict[name]
            properties = metadata.TensorProperties.create_from_tensor(tensor)
            for corner in itertools.product(*map(range, [0] * len(shape), tensor.shape, shape)):
                chunk = metadata.ChunkStorageMetadata(torch.Size(corner), torch.Size(shape))
                data = planner.TensorWriteData(chunk, properties, tensor.shape)
                index = metadata.MetadataIndex(name, corner)
                yield planner.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=data)

    def resolve_data(self, item):
        if item.index.fqn not in self.shapes:
            return super().resolve_data(item)
        chunk = item.tensor_data.chunk
        box = tuple(slice(at, at + n) for at, n in zip(chunk.offsets, chunk.sizes, strict=True))
        return self.state_dict[item.index.fqn][box]


def save_in_chunks(state, folder, shapes, files=1):
    """`shapes` has the shape of the chunks of each tensor that is to be cut."""
    writer = dcp.FileSystemWriter(folder, thread_count=files, sync_files=False)
    with warnings.catch_warnings(action="ignore"):
        dcp.save(state, storage_writer=writer, planner=Cutting(shapes), no_dist=True)
