"""Choose each fit's terms from its moments, then fit them as `ols` would."""
