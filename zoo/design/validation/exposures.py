"""Checks that an effect can hold everything else constant while one exposure changes."""

from zoo.design.design import Design


def validate_exposure_sources(design: Design, confounders: str, modifier: str | None) -> None:
    """Raise if a value that an exposure reads is also read in another role."""
    readers = {(design.outcome, 0): "the outcome"}
    if modifier is not None:
        for source, lags in design.get_sources(modifier).items():
            readers |= {(source, lag): "the modifier" for lag in lags}
    for name in design.lags:
        for source, lags in design.get_source_lags(name).items():
            design.formula(confounders).raise_if_uses_column(source, "the exposure", lags)
            for lag in sorted(lags):
                if other := readers.get((source, lag)):
                    raise ValueError(
                        f"The exposure {name!r} and {other} both read {source!r} at lag {lag}, so "
                        "one cannot change without the other. Use lags that do not overlap."
                    )
                readers[source, lag] = f"the exposure {name!r}"
