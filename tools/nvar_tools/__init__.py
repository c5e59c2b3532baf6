"""The generators of test inputs, and the oracles that compare nvar with the real tools. `tools/run` starts them."""
