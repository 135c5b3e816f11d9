"""Dense linear algebra: factorisations and solvers, on batches of matrices."""
