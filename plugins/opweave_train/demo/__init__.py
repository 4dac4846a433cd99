"""`opweave demo`: a convolutional net learns handwritten digits."""
