"""Window jobs: pooling, filtering and stencils, computed a tile at a time."""
