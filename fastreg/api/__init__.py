"""The public functions: inputs in, a model run, a result out."""
