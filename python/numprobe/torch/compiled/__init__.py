"""What ``torch.compile`` makes with Inductor: how it is recorded, and how it is checked."""
