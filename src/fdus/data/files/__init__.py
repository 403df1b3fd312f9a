"""Reading and writing tabular files block by block."""

from fdus.data.files.table import Table, open_table

__all__ = ["Table", "open_table"]
