"""Figures, drawn with matplotlib. Importing a submodule imports matplotlib."""
