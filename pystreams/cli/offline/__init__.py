"""Running a topology on files, with no broker."""
