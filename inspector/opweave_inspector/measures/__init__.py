"""What a running function tells of itself: times, memory and values, in terms of its graph."""
