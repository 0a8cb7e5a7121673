"""The same transformer, sharded over several workers with FSDP2:

torchrun --nproc-per-node 2 -m lockstep record transformer_fsdp.py -o sharded
lockstep diff transformer_torch.py sharded
"""

import torch
from data import sentences
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from transformer_torch import Classifier

distributed.init_process_group("gloo")
rank, workers = distributed.get_rank(), distributed.get_world_size()
mesh = distributed.init_device_mesh("cpu", (workers,))

torch.manual_seed(1)
model = Classifier()
for part in *model.blocks, model:
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)

tokens, labels = map(torch.tensor, sentences())
for x, y in zip(tokens.split(16), labels.split(16), strict=True):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(x[rank::workers]), y[rank::workers]).backward()
    optimizer.step()
distributed.destroy_process_group()
