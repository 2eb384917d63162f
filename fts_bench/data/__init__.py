"""Turns `--dataset` into a `Dataset` of arrays. Start reading at `load.py`.

A *named set* is a published one, such as MNIST (`named.py`). A user's own data takes three steps:
`readers/` reads the files, `review.py` settles what the labels and inputs are, and `prepare.py`
splits and scales them. A *part* is the training examples or the test examples.
"""
