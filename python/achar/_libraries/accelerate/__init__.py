"""accelerate's prepared objects."""
