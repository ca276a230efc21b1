"""A reader per library gives one `Forest`, which is lowered to the kernel's tables."""
