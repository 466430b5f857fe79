"""Emitters print IR op by op. They know nothing about attention."""
