"""A training whose loss turns to NaN, one step after the mistake."""

import torch

from tiny_lm import TinyLM, batch, loss_of

model = TinyLM()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    ids = batch(step)
    logits = model(ids)
    loss = loss_of(logits, ids)
    if step >= 2:  # A penalty on large logits begins after a warm-up.
        excess = logits * (logits > 2)
        loss = loss + excess.square().sum(-1).sqrt().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.3f}")
