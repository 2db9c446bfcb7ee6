"""Tools for two updates that are not the gradient of anything: the semi-gradient, and the biased policy gradient."""

__version__ = "0.1.0"
