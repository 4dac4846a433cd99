"""Seeds, and the streams that random ops draw from."""
