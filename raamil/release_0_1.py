"""What the models that raamil 0.1 registered call, since they import whichever ``raamil`` the process has already.

They call ``images.read_image``, ``devices.choose_device`` and ``keep_freed_memory``, ``Ensemble.load`` and the methods
below, and read a ``Prediction``'s ``attention``. Later models carry their code under another name.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from PIL import Image

from raamil.images.positions import Frame


def keep_freed_memory() -> None:
    """It tuned the allocator, and now does nothing."""


class EncoderCalls:
    def encode(self: Any, image: Image.Image) -> Any:
        """A whole image to its tokens."""
        return self.rounded(self.grids(self.pixels(image), [None])[0])[0]

    def encode_bag(self, images: Iterable[Image.Image]) -> list[Any]:
        return list(map(self.encode, images))


class EnsembleCalls:
    def from_tokens(self: Any, tokens: Sequence[Any]) -> Any:
        """Whole images' tokens to a prediction."""
        from raamil.nn.bag import Bag

        frame = Frame(self.tokeniser.shape[0])
        return self.from_bag(Bag.of_sources([Bag.of_full_grid(image, frame) for image in tokens]))
