"""The cube beside a look-alike, seen by two cameras: the scene in which contracts are audited."""
