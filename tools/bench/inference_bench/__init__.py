"""The parts of `inference.py` and `quantised.py`."""
