"""An ordinary training script. Its flags stand for a chip with other precision and kernels."""

import sys

import torch

from tiny_lm import TinyLM, batch, loss_of


class VendorGELU(torch.nn.Module):
    def forward(self, x):
        return x * torch.sigmoid(1.3 * x)  # The usual approximation has 1.702.


model = TinyLM()
if "--vendor-kernel" in sys.argv:
    model.blocks[1].act = VendorGELU()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    ids = batch(step)
    with torch.autocast("cpu", torch.bfloat16, enabled="--bf16" in sys.argv):
        loss = loss_of(model(ids), ids)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"last loss {loss.item():.3f}")
