"""The Jenga task: push a marked block out of a tower, and leave the tower standing."""
