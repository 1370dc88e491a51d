"""Effects as differences of the whole linear predictor, for terms that users write."""
