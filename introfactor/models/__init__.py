"""The mathematics of both models, in plain torch.

Files here import each other relatively and nothing above them, because a Hugging Face export ships the language model's
files as they are.
"""
