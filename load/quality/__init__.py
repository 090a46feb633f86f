"""How true the lessons are."""
