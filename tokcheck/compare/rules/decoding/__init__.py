"""How ids become text again, how two texts are joined, and the exceptions that a runtime raises."""
