"""A long training. With --resumed a restart at step 40 loses the optimizer's state."""

import sys

import torch

import numprobe
from tiny_lm import TinyLM, batch, loss_of

model = TinyLM()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
with numprobe.monitor(sys.argv[1], model, optimizer, overwrite=True):
    for step in range(60):
        if step == 40 and "--resumed" in sys.argv:
            optimizer.state.clear()
        ids = batch(step)
        loss = loss_of(model(ids), ids)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
print(f"last loss {loss.item():.3f}")
