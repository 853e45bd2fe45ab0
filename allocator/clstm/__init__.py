"""The tuned CLSTM. `network` defines it in PyTorch; `fused` runs it on a CPU or a GPU, without PyTorch."""
