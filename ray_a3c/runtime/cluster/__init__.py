"""The machines of a run: the Ray session, resources, placement and process trees."""
