"""Whole epochs of the cnn as users write it: layers, Adam, shuffled batches and a running loss."""
