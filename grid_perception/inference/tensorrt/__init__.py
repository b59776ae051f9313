"""The NVIDIA GPU backend, on the API that TensorRT 8.5, 10 and 11 have in common."""
