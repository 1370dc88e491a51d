"""Individual health records, aggregated to daily counts."""
