"""What a bridge to another framework is built from. `docs/plugins.md` describes it."""

from opweave.bridging.bridge import Bridge, PeerCall
from opweave.bridging.traced import Traced

__all__ = ["Bridge", "PeerCall", "Traced"]
