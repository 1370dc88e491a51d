"""PyTensor operations in Numba, where PyTensor has no fast form. Import them on first use."""
