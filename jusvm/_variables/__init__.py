"""Uncertain variables in the sense of Liu's uncertainty theory."""
