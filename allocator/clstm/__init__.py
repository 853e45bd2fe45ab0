"""The tuned CLSTM. `network` defines it in PyTorch; `fused` runs it on the CPU without PyTorch."""
