"""What a traced run leaves behind, as plain data for the widgets, and measurements on copies of its inputs."""
