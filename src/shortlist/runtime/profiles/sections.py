"""The sections of an id table are those of any bundle."""

from shortlist.runtime.bundle.sections import Section, SectionLayout, SectionWriter, require_types

__all__ = ["Section", "SectionLayout", "SectionWriter", "require_types"]
