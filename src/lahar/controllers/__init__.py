"""The controllers that turn Jobs and plain pods into PodGroups and pods."""
