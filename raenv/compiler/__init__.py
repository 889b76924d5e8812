"""From plain Python to cached machine code. Only this package reaches into numba and llvmlite."""
