"""Small libraries of optimisers and neural network layers."""
