"""PyTorch's deprecated names, and the alias that makes `import torch` give ctensor. Only `__main__` imports them."""
