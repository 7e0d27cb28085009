"""Training methods: models and a batch in, named losses out."""
