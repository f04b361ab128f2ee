"""What a competent user would otherwise run for each job."""

from . import batched, inference, iterative, looped, tables  # noqa: F401  (they fill PEERS)
from .registry import PEERS, Peer

__all__ = ["PEERS", "Peer"]
