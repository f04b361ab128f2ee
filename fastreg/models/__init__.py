"""Pure steps over the core: a package for each family of models, beside what they share."""
