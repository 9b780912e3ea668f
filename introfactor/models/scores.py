"""Score functions. The score of (v, p, w) is ⟨product(X[v], R[p]), X[w]⟩; all tensors are [..., K]."""

import torch
from torch import Tensor


class Score:
    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """a ∘ b, which must be bilinear and commutative."""
        raise NotImplementedError

    def adjoint(self, grad: Tensor, b: Tensor) -> Tensor:
        """∂⟨a ∘ b, grad⟩/∂a."""
        raise NotImplementedError

    def n3_gradient(self, x: Tensor) -> Tensor:
        """A third of ∂‖x‖₃³/∂x."""
        raise NotImplementedError


class DistMult(Score):
    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def adjoint(self, grad: Tensor, b: Tensor) -> Tensor:
        return grad * b

    def n3_gradient(self, x: Tensor) -> Tensor:
        return x.abs() * x


class ComplEx(Score):
    """The first half of a vector holds the real parts, and the second half the imaginary ones."""

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        return self._multiply(a, b, 1)

    def adjoint(self, grad: Tensor, b: Tensor) -> Tensor:
        return self._multiply(grad, b, -1)

    def n3_gradient(self, x: Tensor) -> Tensor:
        real, imaginary = x.chunk(2, dim=-1)
        # Autograd through the root would be NaN at exactly 0.
        modulus = (real * real).addcmul_(imaginary, imaginary).clamp_min(torch.finfo(x.dtype).tiny).sqrt()
        return (x.unflatten(-1, (2, -1)) * modulus[..., None, :]).flatten(-2)

    @staticmethod
    def _multiply(a: Tensor, b: Tensor, sign: int) -> Tensor:
        """a times b, or with sign −1 times b's conjugate."""
        (a_real, a_imaginary), (b_real, b_imaginary) = a.chunk(2, dim=-1), b.chunk(2, dim=-1)
        real = (a_real * b_real).addcmul_(a_imaginary, b_imaginary, value=-sign)
        imaginary = (a_imaginary * b_real).addcmul_(a_real, b_imaginary, value=sign)
        return torch.cat([real, imaginary], dim=-1)


SCORES: dict[str, Score] = {"distmult": DistMult(), "complex": ComplEx()}
