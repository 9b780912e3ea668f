"""ReFactorConv in a PyG model. It learns from one graph of married couples that `spouse` is symmetric, and then finds
the missing spouses in a graph of people that it has never seen."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from introfactor import ReFactorConv

PEOPLE, DIM, ROUNDS = 60, 64, 3


def couples(one_way: int) -> tuple[Data, Tensor]:
    """A graph in which `one_way` marriages are stated in one direction only, and those missing edges."""
    pairs = torch.randperm(PEOPLE).view(2, -1)
    facts = torch.cat([pairs, pairs.flip(0)[:, one_way:]], dim=1)
    # Relation 0 is `spouse`, and relation 1 its reciprocal.
    edge_type = torch.arange(2).repeat_interleave(facts.shape[1])
    edge_index = torch.cat([facts, facts.flip(0)], dim=1)
    graph = Data(x=0.1 * torch.randn(PEOPLE, DIM), edge_index=edge_index, edge_type=edge_type)
    return graph, pairs.flip(0)[:, :one_way]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = ReFactorConv(PEOPLE, 2, DIM, fm_alpha=0.5, fm_score_func="ComplEx")

    def forward(self, graph: Data, heads: Tensor) -> Tensor:
        """The score of each person as the spouse of each head."""
        x = graph.x
        for _ in range(ROUNDS):
            x = self.conv(x, graph.edge_index, graph.edge_type)
        x, spouse = (torch.complex(*each.chunk(2, dim=-1)) for each in (x, self.conv.embed_rel(torch.tensor(0))))
        scores = ((x[heads] * spouse) @ x.conj().T).real
        return scores.scatter(1, heads[:, None], -torch.inf)


torch.manual_seed(0)
model = Model()
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
graph, (heads, tails) = couples(one_way=15)
for _ in range(30):
    graph.x = 0.1 * torch.randn(PEOPLE, DIM)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(graph, heads), tails).backward()
    optimizer.step()

strangers, (heads, tails) = couples(one_way=15)
with torch.no_grad():
    print(f"accuracy on the new graph: {(model.eval()(strangers, heads).argmax(1) == tails).float().mean():.2f}")
