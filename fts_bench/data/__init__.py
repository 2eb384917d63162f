"""Named sets and users' files, as arrays with a fingerprint."""
