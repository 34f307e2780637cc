"""The Parquet sink. `options` and `staging` can be imported without pyarrow."""
