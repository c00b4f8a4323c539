"""What training and serving must agree on: tables, the time grid, windows, bundles."""
