"""One persistent CUDA kernel that writes a whole reply."""
