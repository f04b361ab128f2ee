"""How the smoothers run: on dense, sorted series, as runs of neighbouring rows."""
