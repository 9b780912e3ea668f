"""The two layers under their published signatures, for use in other people's models. Neither imports DeepSpeed."""
