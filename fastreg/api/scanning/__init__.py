"""How a scan runs: tiles of pairs by matrix products, and hard pairs by least squares."""
