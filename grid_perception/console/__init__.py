"""The operator's console: an aiohttp server and its page. It needs no ROS."""
