"""The illustrated derivation. Its words are in templates/tour.html."""
