"""Training steps with `precision="bfloat16"`, against float32 and PyTorch's autocast."""
