"""The kinds of file that a patient can have. Each knows its content, its scale, its tiles and its pictures."""
