"""What every operator shares: iterators, the autograd graph, the call path and the registry."""
