"""Where jobs train: on this machine's cores or GPU, or on a Dask cluster."""
