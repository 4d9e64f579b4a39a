"""What stands between a picture and a network, and between its output and an answer."""
