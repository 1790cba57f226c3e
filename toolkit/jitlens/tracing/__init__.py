"""From source to graphs and guards, by interpreting the syntax tree."""
