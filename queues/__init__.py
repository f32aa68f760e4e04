"""Messages, priority and aging, and the one broker that stores them, in memory or on Redis."""
