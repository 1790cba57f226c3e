"""What a traced run leaves behind, as data for the widgets, and measurements on copies of its inputs."""
