"""The types of everything that crosses a wire or rests on a disk."""
