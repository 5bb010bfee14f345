"""The one way in: `opening.open_network` gives a Network for whatever the caller points at."""
