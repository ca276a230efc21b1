"""What every part needs from the operating system: cores, memory, and safe reads and writes."""
