"""Gridded exposures in NetCDF files that follow the Climate and Forecast (CF) conventions."""
