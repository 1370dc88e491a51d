"""Parsing of files into validated columns, independent of any agency's layout."""
