"""Introspective attention in a plain PyTorch model, which learns to repeat the token it saw three places earlier."""

from types import SimpleNamespace

import torch
from torch import Tensor, nn

from introfactor import IntrospectiveAttention

VOCABULARY, LENGTH, DIM, HEADS, DELAY = 16, 12, 32, 2, 3


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, DIM), nn.Linear(DIM, VOCABULARY)
        self.attention = IntrospectiveAttention(SimpleNamespace(model_parallel_size=1), DIM, HEADS)

    def forward(self, tokens: Tensor) -> Tensor:
        head_dim = DIM // HEADS
        angles = torch.outer(torch.arange(tokens.shape[1]), 100 ** -(torch.arange(0, head_dim, 2) / head_dim))
        x = self.embedding(tokens)
        return self.head(x + self.attention(x, (angles.cos(), angles.sin()), is_causal=True))


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(200):
    tokens = torch.randint(VOCABULARY, (32, LENGTH))
    logits, targets = model(tokens)[:, DELAY:], tokens[:, :-DELAY]
    optimizer.zero_grad()
    nn.functional.cross_entropy(logits.transpose(1, 2), targets).backward()
    optimizer.step()

print(f"accuracy on the last batch: {(logits.argmax(2) == targets).float().mean():.2f}")
