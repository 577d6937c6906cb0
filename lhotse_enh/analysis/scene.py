"""What is heard in a block, worked out once and only when it is asked for."""

from dataclasses import dataclass
from functools import cached_property

from lhotse_enh.analysis.localisation import Talkers, find_talkers
from lhotse_enh.analysis.presence import Presence, detect
from lhotse_enh.audio.block import Block


@dataclass(eq=False)
class Scene:
    block: Block
    devices: Block | None = None  # the same frames from this array and all others that hear its sound, on one clock

    @cached_property
    def presence(self) -> Presence:
        return detect(self.block)

    @cached_property
    def talkers(self) -> Talkers:
        return find_talkers(self.block, self.presence)
