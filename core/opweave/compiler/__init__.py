"""From a graph to fused loops, for any device: specialise, rewrite, lower, fuse, plan memory."""
