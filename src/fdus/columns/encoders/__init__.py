"""Pretrained encoders, which embed a text or an image. They need the extra `encoders`."""
