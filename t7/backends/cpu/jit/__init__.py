"""From a kernel's Python source to machine code for this CPU."""
