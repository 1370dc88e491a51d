"""Tables of monitors and areas, validated and converted to arrays."""
