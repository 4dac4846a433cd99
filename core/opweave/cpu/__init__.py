"""The CPU device: fused loops as vector code, on a tape that native threads share."""
