"""Generated exercises. `generator.py` composes them from parts, and never runs PyTorch to do so."""
