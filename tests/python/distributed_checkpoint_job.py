"""Saves the toy transformer, sharded by FSDP, with torch.distributed.checkpoint."""

import sys

import torch
from torch import distributed
from torch.distributed import checkpoint
from torch.distributed.fsdp import fully_shard

from toys import transformer

if __name__ == "__main__":
    distributed.init_process_group("gloo")
    state = {"model": fully_shard(transformer()).state_dict(), "step": 3}
    checkpoint.save(state | {"optimizer": {"moment": torch.ones(2)}}, checkpoint_id=sys.argv[1])
    distributed.destroy_process_group()
