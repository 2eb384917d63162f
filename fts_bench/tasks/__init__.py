"""What a network can be trained to do: classify, regress or predict text. Each is a `Task`."""
