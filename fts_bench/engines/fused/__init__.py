"""Any network, with PyTorch's modules and autograd, and our kernels where we have them."""
