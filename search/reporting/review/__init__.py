"""The review page: a worklist and a gallery for a reader who runs no commands, which takes their answers."""
