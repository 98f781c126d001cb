"""Devices take steps and say when they were busy; the loop feeds them and keeps the stamps."""
