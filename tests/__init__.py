import os

# The idle threads of PyTorch and OpenBLAS spin by default. That is several times slower where cores are shared.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
