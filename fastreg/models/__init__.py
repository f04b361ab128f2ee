"""One file a model: pure steps over the core."""
