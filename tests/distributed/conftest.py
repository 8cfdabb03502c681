import pytest

pytest.importorskip("mpi4py")
