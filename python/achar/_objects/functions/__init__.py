"""What the rules for functions, classes and modules share: names, source and edits."""
