"""Time every public model and result method through each interface, beside its fastest peer."""

import os

os.environ["JAX_ENABLE_X64"] = "1"
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
