"""Times unchanged PyTorch models under `torch.compile(backend="opweave")`, against eager and Inductor."""
