"""Conversion of a DataFrame's headers and cells to one uncertain variable."""
