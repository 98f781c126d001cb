"""What all readers do alike: listing, choosing, unpacking and numbering labels."""
