"""Networks. `architectures` describes them without torch, and the other files are plain PyTorch."""
