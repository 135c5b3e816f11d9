"""Leaves out, on Linux with musl, what has no wheels for it. No marker of pip's can say that."""

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.tags import platform_tags


class Dependencies(MetadataHookInterface):
    def update(self, metadata):
        is_musl = any(tag.startswith("musllinux") for tag in platform_tags())
        others = [] if is_musl else self.config["unless-musl"]
        metadata["dependencies"] = self.config["dependencies"] + others
