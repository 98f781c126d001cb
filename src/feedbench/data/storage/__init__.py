"""Lists and reads files where they are kept: on a disk, or in object storage."""
