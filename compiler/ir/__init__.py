"""The graph IR: types, nodes and graphs, with their printer, verifier, rewriter and NumPy evaluator."""
