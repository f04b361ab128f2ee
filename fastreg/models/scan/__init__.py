"""Every candidate against every response, with the covariates projected out once."""
