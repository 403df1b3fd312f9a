"""Column kinds, one per module: how each is inferred, and how its cells are parsed."""

# Importing a kind registers it.
from fdus.columns import category, date, format1, image, number, ordinal, text

__all__ = ["category", "date", "format1", "image", "number", "ordinal", "text"]
