"""Random-effects meta-regression of many cities' curves or effects."""
