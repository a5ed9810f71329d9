"""`AutoSVC`: its preprocessing, search and calibration."""
